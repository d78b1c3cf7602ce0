"""Reading a graph without changing it: its numbers, its names, its layers and a good order."""
