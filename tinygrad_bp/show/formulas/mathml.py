"""Formulas for a browser, which sets MathML itself: no script, and nothing to fetch."""

from html import escape

from tinygrad_bp.show.formulas.atoms import Atom, Row, scripts

# Brackets stretch only in a font that is made for mathematics.
STYLE = (
    'math{font-family:"Cambria Math","STIX Two Math","Latin Modern Math","DejaVu Math TeX Gyre",'
    "math;font-size:1.15em}mtd{padding:.1em .4em;text-align:right;text-align:-webkit-right}"
)


def as_mathml(row: Row) -> str:
    return f'<math displaystyle="true">{_row(row)}</math>'


def _row(row: Row) -> str:
    atoms = (_atom(atom, row[max(i - 1, 0) : i + 2]) for i, atom in enumerate(row))
    return f"<mrow>{''.join(atoms)}</mrow>"


def _atom(atom: Atom, around: Row) -> str:
    text = escape(atom.text)
    match atom.kind:
        case "space":
            beside_sign = any(x.kind == "sign" and x.text != "½" for x in around)
            return "" if beside_sign else '<mspace width=".2em"/>'
        case "name":
            base, raised, lowered = scripts(atom.text)
            tag = "m" + "sub" * bool(lowered) + "sup" * bool(raised)
            marks = "".join(f"<mn>{mark}</mn>" for mark in (lowered, raised) if mark)
            letters = f"<mi>{escape(base)}</mi>"
            return f"<{tag}>{letters}{marks}</{tag}>" if marks else letters
        case "number":
            return f"<mn>{text}</mn>"
        case "sign" if text in "ᵀ½′":
            return f"<mtext>{text.replace('ᵀ', 'T')}</mtext>"
        case "sign":
            room = ' lspace=".22em" rspace=".22em"' if text in "@/⊙" else ""
            return f'<mo stretchy="false"{room}>{text}</mo>'
        case "group":
            return _fenced(atom.text, _row(atom.parts))
        case "power" | "index":
            tag = "msup" if atom.kind == "power" else "msub"
            return f"<{tag}>{_row([atom.parts[0]])}{_row(atom.parts[1])}</{tag}>"
        case "partial":
            halves = (f"<mrow><mi>∂</mi>{_row([part])}</mrow>" for part in atom.parts)
            return f"<mfrac>{''.join(halves)}</mfrac>"
        case "matrix":
            rows = ("".join(f"<mtd><mn>{x}</mn></mtd>" for x in row) for row in atom.parts)
            return _fenced("[]", f"<mtable>{''.join(f'<mtr>{row}</mtr>' for row in rows)}</mtable>")
    return f"<mtext>{text}</mtext>"


def _fenced(brackets: str, inside: str) -> str:
    tall = "<mtable>" in inside or "<mfrac>" in inside
    mo = "<mo>" if tall else '<mo stretchy="false">'
    return f"<mrow>{mo}{brackets[0]}</mo>{inside}{mo}{brackets[1]}</mo></mrow>"
