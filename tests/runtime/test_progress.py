"""Logging and progress bars."""

import logging

import numba
from support import fit_lle, make_roll

from numballe._runtime.progress import monitor_call, time_stage


def test_fit_prints_only_if_verbose(capsys, caplog):
    X = make_roll(1000)[0]
    with caplog.at_level(logging.DEBUG, "numballe"):
        fit_lle(X)
    assert capsys.readouterr() == ("", "")
    assert "direct" in caplog.text
    fit_lle(X, verbose=True)
    stderr = capsys.readouterr().err
    assert all(stage in stderr for stage in ("neighbors", "local models", "eigensolver"))


def test_progress_bar_reports_compilation(capsys):
    with monitor_call(True), time_stage("neighbors"):
        numba.njit(lambda: 1)()
    assert "neighbors (compiling" in capsys.readouterr().err
