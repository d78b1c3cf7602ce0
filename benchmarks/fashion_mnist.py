"""784-256-128-10 on all of Fashion-MNIST beside PyTorch: accuracy, time and peak memory.

Takes the folder of the four .gz files, which Debian's dataset-fashion-mnist installs. The data is
by Zalando Research (Xiao, Rasul and Vollgraf, 2017). Each contestant runs in its own process.
"""

import gzip
import math
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from timing import print_header, print_row
from workloads import LARGE

import tinygrad_bp as bp

EPOCHS = 10


def read(folder, part):
    def numbers(name, header):
        raw = gzip.decompress((Path(folder) / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=header)

    images = numbers("images-idx3", 16).reshape(-1, 784) / np.float32(255)
    return images, numbers("labels-idx1", 8).astype(np.int64)


def learning_rates():
    return [LARGE.lr * (1 + math.cos(math.pi * epoch / EPOCHS)) / 2 for epoch in range(EPOCHS)]


def epoch(forward, loss, opt, X, labels, order):
    for start in range(0, len(X), LARGE.batch):
        rows = order[start : start + LARGE.batch]
        opt.zero_grad()
        loss(forward(X[rows]), labels[rows]).backward()
        opt.step()


def eager(X, labels, rng):
    net, opt = LARGE.build()
    for opt.lr in learning_rates():
        epoch(net, LARGE.loss, opt, X, labels, rng.permutation(len(X)))
    return lambda X: net(X).data


def compiled(X, labels, rng):
    net, opt = LARGE.build()
    step = bp.compile(net, LARGE.loss, opt)
    for opt.lr in learning_rates():
        step.run(X, labels, batch_size=LARGE.batch, shuffle=True, rng=rng)
    return lambda X: net(X).data


def pytorch(X, labels, rng):
    torch = sys.modules["torch"]
    forward, loss, opt, _ = LARGE.build_torch()
    for opt.param_groups[0]["lr"] in learning_rates():
        epoch(forward, loss, opt, *map(torch.from_numpy, (X, labels, rng.permutation(len(X)))))
    return lambda X: forward(torch.from_numpy(X)).detach().numpy()


def compete(folder, name):
    if name == "pytorch":
        LARGE.build_torch()  # its imports are not training time
    (X, labels), (X_test, labels_test) = read(folder, "train"), read(folder, "t10k")
    start = time.perf_counter()
    predict = globals()[name](X, labels, np.random.default_rng(0))
    seconds = time.perf_counter() - start
    accuracy = np.mean(predict(X_test).argmax(axis=1) == labels_test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print_row(name, f"{accuracy:.1%}", seconds, peak)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        compete(*sys.argv[1:])
    else:
        print_header("training", "test accuracy", f"{EPOCHS} epochs, s", "peak memory, MiB")
        for name in ("eager", "compiled", "pytorch"):
            subprocess.run([sys.executable, __file__, sys.argv[1], name], check=True)
