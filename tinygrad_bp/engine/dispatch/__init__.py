"""How Python's operators and numpy's functions reach the ops."""

from tinygrad_bp.engine.dispatch.methods import ArrayMethods

__all__ = ["ArrayMethods"]
