"""Every op, by family, each beside its gradient rules. These names are also `bp.<name>`."""

from tinygrad_bp.engine.ops import convolution, losses, noise, windows  # noqa: F401
from tinygrad_bp.engine.ops.activations import (
    gelu,
    leaky_relu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    softmax,
    softplus,
    tanh,
)
from tinygrad_bp.engine.ops.arithmetic import (
    abs,
    add,
    arctan,
    cos,
    divide,
    exp,
    log,
    log1p,
    multiply,
    negative,
    power,
    sin,
    sqrt,
    square,
    subtract,
)
from tinygrad_bp.engine.ops.contraction import einsum
from tinygrad_bp.engine.ops.custom import primitive
from tinygrad_bp.engine.ops.indexing import getitem as getitem
from tinygrad_bp.engine.ops.joining import concatenate, pad, split, stack
from tinygrad_bp.engine.ops.logic import (
    clip,
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    not_equal,
    sign,
    where,
)
from tinygrad_bp.engine.ops.products import dot, matmul, outer
from tinygrad_bp.engine.ops.reductions import (
    all,
    any,
    argmax,
    argmin,
    cumsum,
    max,
    mean,
    min,
    std,
    sum,
    var,
)
from tinygrad_bp.engine.ops.shapes import (
    astype,
    broadcast_to,
    expand_dims,
    ravel,
    reshape,
    squeeze,
    swapaxes,
    transpose,
)
from tinygrad_bp.engine.ops.shapes import identity as identity

__all__ = [
    "abs", "add", "all", "any", "arctan", "argmax", "argmin", "astype", "broadcast_to", "clip",
    "concatenate", "cos", "cumsum", "divide", "dot", "einsum", "equal", "exp", "expand_dims",
    "gelu", "greater", "greater_equal", "leaky_relu", "less", "less_equal", "log", "log1p",
    "log_softmax", "logical_and", "logical_not", "logical_or", "logsumexp", "matmul", "max",
    "maximum", "mean", "min", "minimum", "multiply", "negative", "not_equal", "outer", "pad",
    "power", "primitive", "ravel", "relu", "reshape", "sigmoid", "sign", "sin", "softmax",
    "softplus", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum",
    "swapaxes", "tanh", "transpose", "var", "where",
]  # fmt: skip
