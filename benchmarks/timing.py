"""Side-by-side timing. The machine is noisy, so only ratios within one run mean anything."""

import time


def race(contestants, seconds=0.05, rounds=5, rest=0.15):
    """Best seconds per call of each function. They take turns, so noise hits them alike."""
    best = dict.fromkeys(contestants, float("inf"))
    for _ in range(rounds):
        for name, function in contestants.items():
            function()
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                function()
                calls += 1
            best[name] = min(best[name], elapsed / calls)
            time.sleep(rest)  # until its idle threads stop spinning, they slow the next one
    return best


def print_row(*cells):
    """One row of a Markdown table."""
    print("|", " | ".join(map(_text, cells)), "|", flush=True)


def _text(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"


def print_header(*titles):
    print_row(*titles)
    print("|" + "---|" * len(titles))
