"""Time and size of each view, from the call to all that a notebook stores for it.

python benchmarks/views.py
"""

import json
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
    "8-32-32-1, 32 rows": lambda: dense([8, 32, 32, 1], 32, "tanh", init="xavier"),
    "12 layers of 8": lambda: dense([8] * 13, 4),
    "784-256-10, 128 rows": lambda: dense([784, 256, 10], 128, "relu", "linear", init="he"),
    "RNN, 500 steps": lambda: recurrent(500),
    "RNN, 2,000 steps": lambda: recurrent(2000),
    "5,000 layers of 4": lambda: dense([4] * 5001, 4, "tanh", init="xavier"),
}
VIEWS = {
    "draw": lambda loss, weight: bp.draw(loss)._repr_mimebundle_(),
    "explain": lambda loss, weight: bp.explain(loss)._repr_html_(),
    "explain one weight": lambda loss, weight: bp.explain(loss, weight, (0, 0))._repr_html_(),
    "replay": lambda loss, weight: bp.replay(loss, lr=0.1)._repr_html_(),
    "gradient_flow": lambda loss, weight: bp.gradient_flow(loss)._repr_mimebundle_(),
    "check, right": lambda loss, weight: checked(loss, weight, 0),
    "check, wrong": lambda loss, weight: checked(loss, weight, 1e-3),
    "draw_network": lambda loss, weight: bp.draw_network(loss)._repr_mimebundle_(),
}


def checked(loss, weight, noise):
    """No classic mistake explains noise, so all of them are tried."""
    answer = weight.grad + noise * rng.normal(size=weight.shape)
    return bp.check(loss, {weight: answer})._repr_mimebundle_()


def timed(view, loss, weight):
    start = time.perf_counter()
    output = view(loss, weight)
    seconds = time.perf_counter() - start
    return f"{seconds:.2f} s, {len(json.dumps(output, ensure_ascii=False).encode()) / 1000:.0f} KB"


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
    print_header("graph", "ops", *VIEWS)
    for name, make in GRAPHS.items():
        loss, weight = make()
        loss.backward()
        ops = sum(tensor.node is not None for tensor in topological_sort(loss))
        print_row(name, f"{ops:,}", *(timed(view, loss, weight) for view in VIEWS.values()))
    print()
    print_header("20,000 XOR steps, s", "with a FlowRecorder, s")
    print_row(xor_seconds(None), xor_seconds(bp.FlowRecorder()))
