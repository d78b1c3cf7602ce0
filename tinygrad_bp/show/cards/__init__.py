"""A graph as cards and arrows, for `draw` and `replay`.

`folding` and `repeats` decide which ops share a card, `plan` lists the cards and their links,
`arrays` and `faces` fill each card, and `diagram` hands them to Graphviz.
"""
