"""Every public feature at a usual size and at ten times that size, then the cost of importing.

Time and memory should grow no more than tenfold.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from timing import print_header, print_row

import tinygrad_bp as bp
from tinygrad_bp import nn, optim
from tinygrad_bp.sklearn import BPClassifier, BPRegressor, search_hidden_size

RNG = np.random.default_rng(7)
FOLDER = tempfile.TemporaryDirectory()


def table(rows):
    X = RNG.normal(size=(rows, 11))
    return X, np.sin(X[:, 0]) * X[:, 1] + 0.1 * RNG.normal(size=rows)


def network(*hidden):
    return nn.BPNetwork([11, *hidden, 1], "tanh", "linear", init="xavier")


def training(how):
    def prepare(rows):
        (X, y), net = table(rows), network(23, 17)
        opt = optim.Adam(net.parameters())
        return lambda: how(net, opt, X, y)

    return prepare


def eager(net, opt, X, y):
    for start in range(0, len(X), 24):
        opt.zero_grad()
        nn.mse_loss(net(X[start : start + 24]), y[start : start + 24]).backward()
        opt.step()


def compiled(backend):
    return training(
        lambda net, opt, X, y: bp.compile(net, nn.mse_loss, opt, backend).run(X, y, 1, 24)
    )


def on_table(function):
    def prepare(rows):
        X, y = table(rows)
        return lambda: function(X, y)

    return prepare


def on_graph(function):
    def prepare(layers):
        net, (X, y) = network(*[5] * layers), table(3)
        loss = nn.mse_loss(net(X), y)
        return lambda: function(loss)

    return prepare


def on_file(action):
    def prepare(width):
        net, path = network(width), Path(FOLDER.name) / "net.npz"
        opt = optim.Adam(net.parameters())
        net.save(path, opt)
        return lambda: getattr(net, action)(path, opt)

    return prepare


def predicting(rows):
    model, (X, _) = BPRegressor().fit(*table(300)), table(rows)
    return lambda: model.predict(X)


def row_by_row(rows):
    x = bp.Tensor(RNG.normal(size=(rows, 200)), requires_grad=True)
    return lambda: bp.stack([row.sum() for row in x]).sum().backward()


def convolving(images):
    net = nn.Sequential(nn.Conv2d(3, 7, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(7, 9, 3))
    x = RNG.normal(size=(images, 3, 20, 20))
    return lambda: net(x).sum().backward()


def curvature(X, y, net=network(23)):  # noqa: B008
    slope = bp.grad(lambda x: net(x).sum())
    bp.grad(lambda x: slope(x).sum())(X).sum().backward()


def decay(X, y):
    t = np.linspace(0, 5, len(y))
    bp.least_squares(lambda b: b[0] * bp.exp(-b[1] * t) - 3 * np.exp(-t) - 0.01 * y, [1, 2])


FEATURES = {
    "eager loop, rows": (3000, training(eager)),
    "CNN pass, images": (40, convolving),
    "loop over a tensor, rows": (500, row_by_row),
    "second derivative, rows": (2000, on_table(curvature)),
    "`fit`, rows": (
        3000,
        training(
            lambda net, opt, X, y: bp.fit(
                net, X, y, nn.mse_loss, opt, epochs=3, batch_size=24, validation=0.2, compile=False
            )
        ),
    ),
    '`fit` with `"lm"`, rows': (
        1000,
        on_table(lambda X, y: bp.fit(network(9), X, y, optimizer="lm", epochs=5)),
    ),
    "`least_squares`, residuals": (3000, on_table(decay)),
    "`compile`, numpy, rows": (3000, compiled("numpy")),
    "`compile`, native, rows": (30_000, compiled("native")),
    "`BPRegressor.fit`, rows": (700, on_table(lambda X, y: BPRegressor().fit(X, y))),
    "`BPClassifier.fit`, rows": (700, on_table(lambda X, y: BPClassifier().fit(X, y > 0))),
    "`predict`, rows": (20_000, predicting),
    "`search_hidden_size`, rows": (
        200,
        on_table(lambda X, y: search_hidden_size(BPRegressor(), X, y, [4, 8], cv=3)),
    ),
    "`noisy_samples`, rows": (3000, on_table(bp.noisy_samples)),
    "`interpolated_samples`, rows": (3000, on_table(bp.interpolated_samples)),
    "`repeated_rows`, rows": (3000, on_table(lambda X, y: bp.repeated_rows(X, X[::2]))),
    "`deltas`, layers": (50, on_graph(bp.deltas)),
    "`draw`, layers": (50, on_graph(lambda loss: bp.draw(loss).svg)),
    "`explain`, layers": (50, on_graph(lambda loss: bp.explain(loss).latex)),
    "`replay`, layers": (50, on_graph(lambda loss: bp.replay(loss).html)),
    "`gradient_flow`, layers": (50, on_graph(lambda loss: bp.gradient_flow(loss).svg)),
    "`draw_network`, layers": (50, on_graph(lambda loss: bp.draw_network(loss).svg)),
    "`check`, layers": (
        50,
        on_graph(lambda loss: bp.check(loss, deltas=[-d for d in bp.deltas(loss)]).ok),
    ),
    "`save`, neurons": (10_000, on_file("save")),
    "`load`, neurons": (10_000, on_file("load")),
}


def measure(run):
    """The best time of three runs, and the peak memory of a fourth."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def import_ratio():
    """With bytecode cached for both, as it is after `pip install`."""
    script = """
from time import perf_counter as now
start = now(); import numpy; between = now(); import tinygrad_bp
print((now() - start) / (between - start))
"""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": FOLDER.name}
    command = [sys.executable, "-c", script]
    return np.median([float(subprocess.check_output(command, env=environment)) for _ in range(11)])


if __name__ == "__main__":
    print_header("feature, and what grows", "usual size", "ms", "time × at 10×", "memory × at 10×")
    for name, (size, prepare) in FEATURES.items():
        (usual, held), (large, held_large) = measure(prepare(size)), measure(prepare(10 * size))
        print_row(
            name, f"{size:,}", usual * 1e3, f"{large / usual:.1f}", f"{held_large / held:.1f}"
        )
    print(f"\nimport tinygrad_bp takes {import_ratio():.2f} times as long as import numpy")
