"""Formulas for a terminal, and for the labels of a picture."""

from unicodedata import east_asian_width

from tinygrad_bp.show.formulas.atoms import Atom, Row
from tinygrad_bp.show.numbers import aligned, superscript


def as_text(row: Row) -> str:
    """`row` on one line."""
    return "".join(map(_inline, row))


def as_lines(row: Row) -> list[str]:
    """`row` on as many lines as its tallest matrix has. The rest stands on the first."""
    blocks = [block for atom in row for block in _blocks(atom)]
    height = max(map(len, blocks), default=1)
    return [
        "".join(block[i] if i < len(block) else " " * width(block[0]) for block in blocks).rstrip()
        for i in range(height)
    ]


def width(text: str) -> int:
    """The columns that `text` takes in a terminal, where a Chinese character takes two."""
    return len(text) + sum(east_asian_width(c) in "WF" for c in text)


def _blocks(atom: Atom) -> list[list[str]]:
    if atom.kind == "matrix":
        return [aligned(atom.parts)]
    if atom.kind == "group":
        inside = [block for part in atom.parts for block in _blocks(part)]
        return [[atom.text[0]], *inside, [atom.text[1]]]
    if atom.kind == "power":
        return [*_blocks(atom.parts[0]), [_exponent(atom.parts[1])]]
    return [[_inline(atom)]]


def _inline(atom: Atom) -> str:
    match atom.kind:
        case "group":
            return atom.text[0] + as_text(atom.parts) + atom.text[1]
        case "power":
            return _inline(atom.parts[0]) + _exponent(atom.parts[1])
        case "index":
            return f"{_inline(atom.parts[0])}_{as_text(atom.parts[1])}"
        case "partial":
            return "∂{}/∂{}".format(*map(_inline, atom.parts))
        case "matrix":
            return "[" + "; ".join(map(" ".join, atom.parts)) + "]"
    return atom.text


def _exponent(row: Row) -> str:
    text = as_text(row)
    if text == "ᵀ":
        return text
    if text.isascii() and text.isdigit():
        return superscript(int(text))
    return f"^{text}" if len(row) == 1 else f"^({text})"
