"""Pictures: a `Picture` renders and saves, a `Canvas` places shapes, and `colours` are shared."""
