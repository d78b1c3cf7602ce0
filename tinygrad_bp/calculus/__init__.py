"""Derivatives of functions, and tools that check them."""
