"""The table that a Module prints as."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinygrad_bp.nn.module import Module


def summary(root: Module) -> str:
    """One row per module, with the shapes of the parameters that it owns itself."""
    modules, parameters = dict(root.named_modules()), root.named_parameters()
    titles = {path: f"{type(x).__name__}({x.extra_repr()})" for path, x in modules.items()}
    if len(modules) == 1 and not parameters:
        return titles[""]

    owned: dict[str, list[str]] = {path: [] for path in modules}
    sizes = dict.fromkeys(modules, 0)
    for path, parameter in parameters:
        owner = path.rpartition(".")[0]
        while owner not in modules:
            owner = owner.rpartition(".")[0]
        name, shape = path[len(owner) :].lstrip("."), "×".join(map(str, parameter.shape)) or "1"
        owned[owner].append(f"{name} {shape}" + ("" if parameter.requires_grad else " (frozen)"))
        sizes[owner] += parameter.size

    rows = [("path", "module", "parameters", "count")] + [
        (path, titles[path], ", ".join(owned[path]), f"{sizes[path]:,}" if owned[path] else "")
        for path in modules
        if path or owned[path]
    ]
    a, b, c, d = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"  {row[0]:{a}}  {row[1]:{b}}  {row[2]:{c}}  {row[3]:>{d}}".rstrip() for row in rows]
    frozen = sum(parameter.size for _, parameter in parameters if not parameter.requires_grad)
    total = f"  {sum(sizes.values()):,} parameters" + (f", {frozen:,} frozen" if frozen else "")
    return "\n".join([titles[""], *lines, total])
