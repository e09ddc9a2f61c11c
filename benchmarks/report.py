"""Rewrites the table and the plot of docs/benchmarks.md from a run.

pytest benchmarks --benchmark-json run.json
python -m benchmarks.report run.json
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"


def duration(row):
    seconds = row["seconds"]
    value, unit = (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms")
    return f"{float(f'{value:.3g}'):,g} {unit}" + "\\*" * row["scaled"]


def table(cases):
    lines = [
        "| Case | Native | Of peak | MB | Against | Time | Ratio | Target |",
        "|---|--:|--:|--:|---|--:|--:|--:|",
    ]
    for case, rows in cases.items():
        ours = rows["native"]
        share = f"{ours['share_of_peak']:.0%}" if ours["share_of_peak"] else ""
        first = [
            case + (f"; {ours['note']}" if ours["note"] else ""),
            duration(ours),
            share,
            f"{ours['megabytes']:.0f}",
        ]
        for name, row in list(rows.items())[1:]:
            ratio = row["seconds"] / ours["seconds"]
            shown = "" if name.startswith("native") else f"{ratio:,.{0 if ratio > 20 else 1}f}x"
            target = (
                f"{row['target']:,}x" + " missed" * (ratio < row["target"]) if row["target"] else ""
            )
            against = name + (f"; {row['note']}" if row["note"] else "")
            lines.append(f"| {' | '.join([*first, against, duration(row), shown, target])} |")
            first = [""] * 4
    return "\n".join(lines)


def plot(cases, path):
    """Each ratio that has a target, split into the kernels' part and the algorithm's."""
    figure, axes = plt.subplots(figsize=(10, 5.5), layout="constrained")
    labels = []
    for case, rows in cases.items():
        rivals = {
            name: row["seconds"] / rows["native"]["seconds"]
            for name, row in rows.items()
            if row["target"]
        }
        if rivals:
            split = "same algorithm" in rows
            name = (max if split else min)(rivals, key=rivals.get)
            kernels = (
                rows["same algorithm"]["seconds"] / rows["native"]["seconds"]
                if split
                else rivals[name]
            )
            y, first = -len(labels), not labels
            axes.barh(
                y, rivals[name] - 1, left=1, color="#e8a33d", label="algorithm" if first else None
            )
            axes.barh(y, kernels - 1, left=1, color="#2b6cb0", label="kernels" if first else None)
            axes.text(
                rivals[name] * 1.05, y, f"{rivals[name]:,.1f}x {name}", va="center", fontsize=8
            )
            labels.append(case)
    axes.set_yticks([-i for i in range(len(labels))], labels, fontsize=8)
    axes.set(xscale="log", xlim=(1, 30_000), xlabel="times faster than the baseline, in one run")
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=110)


def main(path):
    cases = defaultdict(dict)
    for result in json.loads(Path(path).read_text())["benchmarks"]:
        cases[result["group"].removeprefix("cpu: ")][result["extra_info"]["contender"]] = result[
            "extra_info"
        ]
    page = DOCS / "benchmarks.md"
    page.write_text(
        re.sub(r"\| Case \|.*\n(\|.*\n)+", lambda _: table(cases) + "\n", page.read_text(), count=1)
    )
    plot(cases, DOCS / "speed.png")


if __name__ == "__main__":
    main(sys.argv[1])
