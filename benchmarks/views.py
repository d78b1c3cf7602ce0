"""Time and size of each view, from the call to all that a notebook stores for it.

python benchmarks/views.py
"""

import json
import time

from diagnosis import GRAPHS, dense
from timing import print_header, print_row

import tinygrad_bp as bp
from tinygrad_bp.engine import topological_sort

HEAT_MAPS = {"8-32-32-1, 32 rows": lambda: dense([8, 32, 32, 1], 32, "tanh", init="xavier")}
VIEWS = {
    "draw": lambda loss, weight: bp.draw(loss)._repr_mimebundle_(),
    "explain": lambda loss, weight: bp.explain(loss)._repr_html_(),
    "explain one weight": lambda loss, weight: bp.explain(loss, weight, (0, 0))._repr_html_(),
    "replay": lambda loss, weight: bp.replay(loss, lr=0.1)._repr_html_(),
    "gradient_flow": lambda loss, weight: bp.gradient_flow(loss)._repr_mimebundle_(),
    "check": lambda loss, weight: bp.check(loss, {weight: -weight.grad})._repr_mimebundle_(),
    "draw_network": lambda loss, weight: bp.draw_network(loss)._repr_mimebundle_(),
}


def timed(view, loss, weight):
    start = time.perf_counter()
    output = view(loss, weight)
    seconds = time.perf_counter() - start
    return f"{seconds:.2f} s, {len(json.dumps(output, ensure_ascii=False).encode()) / 1000:.0f} KB"


if __name__ == "__main__":
    print_header("graph", "ops", *VIEWS)
    for name, make in (HEAT_MAPS | GRAPHS).items():
        loss, weight = make()
        loss.backward()
        ops = sum(tensor.node is not None for tensor in topological_sort(loss))
        print_row(name, f"{ops:,}", *(timed(view, loss, weight) for view in VIEWS.values()))
