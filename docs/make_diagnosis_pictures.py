"""Redraw the pictures of diagnosing.md by running the code on that page.

python docs/make_diagnosis_pictures.py
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
PICTURES = DOCS / "pictures"

page = {}
for block in re.findall(r"```python\n(.*?)```", (DOCS / "diagnosing.md").read_text("utf-8"), re.S):
    exec(block, page)

page["flow"].save(PICTURES / "gradient_flow.png")
page["marking"].save(PICTURES / "check.png")
page["diagram"].save(PICTURES / "draw_network.png")
for number, name in zip(plt.get_fignums(), ["flow_recorder", "decision_boundary"], strict=True):
    plt.figure(number).savefig(PICTURES / f"{name}.png", dpi=100)
