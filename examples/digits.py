"""Embed scikit-learn's handwritten digits, and plot the diagnostics.

Saves digits.png and digits_diagnostics.png.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from numballe import DiagnosticsDisplay, EmbeddingDisplay, LocallyLinearEmbedding

digits = load_digits(n_class=6)
lle = LocallyLinearEmbedding(method="ltsa", n_neighbors="auto", verbose=True).fit(digits.data)
print(f"n_neighbors_={lle.n_neighbors_}, score {lle.score(digits.data):.2f}")
print(lle.diagnostics_)

figure, ax = plt.subplots(figsize=(9, 7), layout="constrained")
EmbeddingDisplay.from_estimator(lle, color=digits.target, images=digits.images, ax=ax)
figure.savefig("digits.png")
DiagnosticsDisplay.from_estimator(lle).figure_.savefig("digits_diagnostics.png")
print("Saved digits.png and digits_diagnostics.png")
