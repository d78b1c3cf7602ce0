"""Optional dependencies, which load on first use so that `import tinygrad_bp` stays quick."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which comes with the {extra!r} extra. "
            f'In the tinygrad_bp checkout, run: pip install ".[{extra}]"'
        ) from error
