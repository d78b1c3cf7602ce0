"""Time and size of gradient_flow, check and draw_network, from the call to the finished SVG.

python benchmarks/diagnosis.py
"""

import time

import numpy as np
from timing import print_header, print_row

import tinygrad_bp as bp
from tinygrad_bp import nn, optim
from tinygrad_bp.engine import topological_sort

rng = np.random.default_rng(0)


def dense(sizes, rows, *arguments, **keywords):
    net = nn.BPNetwork(sizes, *arguments, rng=0, **keywords)
    x, t = rng.normal(size=(rows, sizes[0])), rng.random((rows, sizes[-1]))
    return nn.half_sse_loss(net(x), t), net.layers[0].weight


def recurrent(steps):
    shapes = (2, 16), (16, 16), (16,)
    Wx, Wh, b = (nn.Parameter(rng.normal(size=shape) / 4) for shape in shapes)
    h = np.zeros((4, 16))
    for x in rng.normal(size=(steps, 4, 2)):
        h = bp.tanh(x @ Wx + h @ Wh + b)
    return nn.mse_loss(h, np.zeros((4, 16))), Wh


GRAPHS = {
    "XOR, 3-4-1": lambda: dense([3, 4, 1], 4),
    "12 layers of 8": lambda: dense([8] * 13, 4),
    "784-256-10, 128 rows": lambda: dense([784, 256, 10], 128, "relu", "linear", init="he"),
    "RNN, 500 steps": lambda: recurrent(500),
    "RNN, 2,000 steps": lambda: recurrent(2000),
    "5,000 layers of 4": lambda: dense([4] * 5001, 4, "tanh", init="xavier"),
}


def timed(view):
    start = time.perf_counter()
    svg = view().svg
    return f"{time.perf_counter() - start:.2f} s, {len(svg.encode()) / 1000:.0f} KB"


def views(loss, weight):
    loss.backward()
    wrong = weight.grad + 1e-3 * rng.normal(size=weight.shape)  # so that every mistake is tried
    return [
        lambda: bp.gradient_flow(loss),
        lambda: bp.check(loss, {weight: weight.grad}),
        lambda: bp.check(loss, {weight: wrong}),
        lambda: bp.draw_network(loss),
    ]


def xor_seconds(recorder):
    net, x, t = nn.BPNetwork([3, 4, 1], rng=0), rng.random((4, 3)), rng.random((4, 1))
    optimizer, start = optim.SGD(net.parameters(), lr=0.11), time.perf_counter()
    for _ in range(20_000):
        loss = nn.half_sse_loss(net(x), t)
        if recorder:
            recorder.record(loss)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return time.perf_counter() - start


if __name__ == "__main__":
    print_header("graph", "ops", "gradient_flow", "check, right", "check, wrong", "draw_network")
    for name, make in GRAPHS.items():
        loss, weight = make()
        ops = sum(tensor.node is not None for tensor in topological_sort(loss))
        print_row(name, f"{ops:,}", *map(timed, views(loss, weight)))
    print()
    print_header("20,000 XOR steps, s", "with a FlowRecorder, s")
    print_row(xor_seconds(None), xor_seconds(bp.FlowRecorder()))
