"""The working behind a gradient, as one would write it on a board, for `explain` and `replay`."""
