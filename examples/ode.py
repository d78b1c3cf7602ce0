"""A network solves u″ + u = 0 with u(0) = 0 and u′(0) = 1. It never sees the answer, sin x."""

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import nn, optim

net = nn.BPNetwork([1, 16, 1], activation="tanh", output="linear", rng=0)


def derivative(f):
    # Each row's output depends on that row alone, so the gradient of the sum is every slope.
    return bp.grad(lambda x: f(x).sum())


slope = derivative(net)
curvature = derivative(slope)
x, origin = np.linspace(0, np.pi, 32)[:, None], np.zeros((1, 1))
opt = optim.Adam(net.parameters(), lr=0.03)
schedule = optim.CosineAnnealingLR(opt, T_max=1000)

for step in range(1, 1001):
    equation = bp.square(curvature(x) + net(x)).mean()
    start = bp.square(net(origin)) + bp.square(slope(origin) - 1)
    loss = equation + start.sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
    schedule.step()
    if step % 200 == 0:
        print(f"step {step:4}  loss {loss:.2e}")

error = np.abs(net(x).data - np.sin(x)).max()
print(f"Greatest distance from sin x: {error:.4f}")
