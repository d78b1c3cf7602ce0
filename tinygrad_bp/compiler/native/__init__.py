"""Stage 3, for machine code: from a program to loops, and from loops to LLVM's language.

lower.py        rewrites every op as a few primitives
fuse.py         groups the primitives into kernels, one loop nest each
loops.py        writes elementwise kernels and sums, with `elementwise.py` for each op
products.py     writes matrix products
assemble.py     lays out memory and joins the kernels in one function, which `jit.py` compiles
driver.py       loops over batches and epochs; `threads.py` shares large kernels between cores
runner.py       calls all that from Python, on the weights that `resident.py` keeps
"""

from tinygrad_bp.compiler.native.lower import Unsupported
from tinygrad_bp.compiler.native.runner import NativeRunner

__all__ = ["NativeRunner", "Unsupported"]
