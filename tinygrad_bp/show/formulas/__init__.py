"""Formulas, found by running the ops' own rules.

`terms` traces a rule into a tree, `writing` turns the tree into a row of `atoms`, and `text`,
`latex` and `mathml` each set such a row in their own way.
"""
