"""Unroll the Swiss roll, and save the plot as swiss_roll.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_swiss_roll

from numballe import LocallyLinearEmbedding

X, position = make_swiss_roll(n_samples=1000, noise=0.2, random_state=42)

figure = plt.figure(figsize=(12, 4), layout="constrained")
input_ax = figure.add_subplot(1, 3, 1, projection="3d", title="Swiss roll", elev=10, azim=-70)
input_ax.scatter(*X.T, c=position, s=10)
for subplot_index, method in enumerate(["standard", "ltsa"], start=2):
    lle = LocallyLinearEmbedding(n_components=2, n_neighbors=10, method=method, random_state=42)
    Z = lle.fit_transform(X)
    figure.add_subplot(1, 3, subplot_index, title=f"method={method!r}").scatter(
        *Z.T, c=position, s=10
    )
figure.savefig("swiss_roll.png")
print("Saved swiss_roll.png")
