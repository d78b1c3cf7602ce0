"""Formulas, found by running the ops' own rules.

`terms` traces a rule into a tree, `writing` turns the tree into a row of `atoms`, and `text`,
`latex` and `mathml` each set such a row in their own way.
"""

import numpy as np

from tinygrad_bp.engine import Node
from tinygrad_bp.show.formulas import terms
from tinygrad_bp.show.formulas.text import as_text
from tinygrad_bp.show.formulas.writing import written
from tinygrad_bp.show.numbers import subscript


def formulas_of(node: Node) -> list[str]:
    """The forward formula of `node` and then the rule of each tracked input, as text.

    The inputs are called x₀, x₁ and so on, the result y and its gradient g.

    >>> formulas_of(bp.sigmoid(Tensor([1.0, 2.0], requires_grad=True)).node)
    ['σ(x₀)', 'g ⊙ y ⊙ (1 − y)']
    """
    inputs = [terms.operand(value, f"x{subscript(i)}") for i, value in enumerate(node.values)]
    g, y = terms.symbol("g", np.ones_like(node.result)), terms.symbol("y", node.result)
    rules = [terms.rule(node, position, g, y, inputs) for position, _ in node.edges]
    return [as_text(written(term)) for term in (terms.forward(node, inputs), *rules)]
