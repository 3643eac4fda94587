"""The embedding methods, behind the protocol in ``protocol.py``."""
