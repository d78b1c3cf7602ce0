"""Everything that is drawn or explained.

Each view is a folder, with its public function in `__init__.py`: `draw`, `explain`, `replay`
(which joins those two), `flow`, `check` and `network`. `boundary` is one file. They stand on:

- `reading`: what a graph holds, what its parts are called, and where its layers are
- `formulas`: the ops' rules as mathematics
- `painting`: pictures, through Graphviz
- `text` and `findings`: numbers and words
- `view`: how each of them runs and saves
"""
