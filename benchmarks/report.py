"""Rewrites the tables and the plot of docs/benchmarks.md from a run.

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


def features(cases):
    lines = ["| Feature | Time | Limit |", "|---|--:|--:|"]
    for case, rows in cases.items():
        ours = rows["native"]
        limit = (
            f"{ours['limit']:g} s" + " missed" * (ours["seconds"] > ours["limit"])
            if ours["limit"]
            else ""
        )
        lines.append(f"| {case} | {duration(ours)} | {limit} |")
    return "\n".join(lines)


def main(paths):
    """A later run's cases take the place of an earlier one's."""
    cases = defaultdict(dict)
    for path in paths:
        for result in json.loads(Path(path).read_text())["benchmarks"]:
            row = result["extra_info"]
            cases[result["group"].removeprefix("cpu: ")][row["contender"]] = row
    races = {case: rows for case, rows in cases.items() if len(rows) > 1}
    alone = {case: rows for case, rows in cases.items() if case not in races}
    text = (page := DOCS / "benchmarks.md").read_text()
    for head, new in (("Case", table(races)), ("Feature", features(alone))):
        text = text.replace(re.search(rf"\| {head} \|.*\n(\|.*\n)+", text)[0], new + "\n")
    page.write_text(text)
    plot(races, DOCS / "speed.png")


if __name__ == "__main__":
    main(sys.argv[1:])
