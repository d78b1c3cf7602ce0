"""A BP network reads scikit-learn's 8×8 handwritten digits. Needs the `sklearn` extra."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_bp as bp
from tinygrad_bp import nn, optim

X, labels = load_digits(return_X_y=True)
X, X_test, labels, labels_test = train_test_split(X / 16, labels, stratify=labels, random_state=0)

rng = np.random.default_rng(0)
net = nn.BPNetwork([64, 64, 10], activation="relu", output="linear", init="he", rng=rng)
opt = optim.Adam(net.parameters(), lr=0.005)

for epoch in range(1, 41):
    for batch in np.array_split(rng.permutation(len(X)), len(X) // 32):
        loss = nn.cross_entropy(net(X[batch]), labels[batch])
        opt.zero_grad()
        loss.backward()
        opt.step()
    if epoch % 10 == 0:
        print(f"epoch {epoch}  loss {nn.cross_entropy(net(X), labels):.4f}")

with bp.no_grad():
    accuracy = (net(X_test).argmax(axis=1) == labels_test).mean().item()
print(f"Accuracy on {len(X_test)} held-out digits: {accuracy:.1%}")
