"""`bp.least_squares` beside scipy on NIST's 27 nonlinear regression problems, from both starts.

    python benchmarks/nist.py FOLDER

FOLDER holds the .dat files of NIST's Statistical Reference Datasets (nonlinear regression).
"""

import ast
import operator
import re
import sys
import time
from pathlib import Path

import numpy as np
import scipy.optimize
from timing import print_header, print_row

import tinygrad_bp as bp

FUNCTIONS = {"exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "arctan": np.arctan}
OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}


def value(node, names):
    """Work out a parsed formula, on arrays or Tensors alike."""
    match node:
        case ast.BinOp(left, op, right):
            return OPERATORS[type(op)](value(left, names), value(right, names))
        case ast.UnaryOp(op, operand):
            return OPERATORS[type(op)](value(operand, names))
        case ast.Call(function, [argument]):
            return FUNCTIONS[function.id](value(argument, names))
        case ast.Name(name):
            return names[name]
    return node.value


def read(path):
    """A problem's residual function, its two starts and its certified parameters."""
    text = path.read_text()
    sides = re.search(r"^\s*(y|log\[y\])\s*=(.*?)\+\s*e\s*$", text, re.M | re.S).groups()
    formula = " ".join("{} - ({})".format(*sides).replace("[", "(").replace("]", ")").split())
    tree = ast.parse(formula, mode="eval").body
    *starts, certified = np.array(re.findall(r"b\d+ += +(\S+) +(\S+) +(\S+)", text), float).T
    header, *rows = text.rpartition("Data:")[2].splitlines()
    data = dict(zip(header.split(), np.loadtxt(rows).T, strict=True), pi=np.pi)

    def residuals(b):
        return value(tree, data | {f"b{i + 1}": b[i] for i in range(len(b))})

    return residuals, starts, certified


@np.errstate(all="ignore")
def with_scipy(residuals, start):
    def exact_jacobian(b):  # by the complex step
        return np.array([residuals(b + 1e-40j * unit).imag * 1e40 for unit in np.eye(len(b))]).T

    return scipy.optimize.least_squares(residuals, start, exact_jacobian, method="lm")


def main(folder):
    solvers = {"tinygrad_bp": bp.least_squares, "scipy": with_scipy}
    digits, seconds = {name: [] for name in solvers}, dict.fromkeys(solvers, 0.0)
    print_header("problem", "start", *(f"{name}, digits" for name in solvers))
    for path in sorted(Path(folder).glob("*.dat")):
        residuals, starts, certified = read(path)
        for number, start in enumerate(starts, 1):
            for name, solve in solvers.items():
                began = time.perf_counter()
                x = solve(residuals, start).x
                seconds[name] += time.perf_counter() - began
                digits[name].append(-np.log10(max(np.abs(x / certified - 1).max(), 1e-11)))
            print_row(path.stem, number, *(found[-1] for found in digits.values()))
    passed = [f"{sum(d >= 4 for d in found)} of {len(found)}" for found in digits.values()]
    print_row("runs with 4 digits", "", *passed)
    print_row("seconds in all", "", *seconds.values())


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
