"""`topofast evaluate`."""

import json
import warnings
from pathlib import Path
from typing import Annotated

from typer import Option

from topofast.cli import options
from topofast.cli.console import progress

Tables = dict[str, dict[str, dict[str, float]]]


def evaluate(
    model: Annotated[
        list[Path] | None,
        Option(help="A checkpoint; repeat to compare. By default, the shipped one."),
    ] = None,
    data: options.Data = None,
    people: Annotated[int, Option(min=0, help="How many held-out people to generate.")] = 100,
    scans: Annotated[Path | None, Option(help="A folder of scans in metres, with Y up.")] = None,
    views: Annotated[int, Option(min=1, help="Of each scan.")] = 4,
    refinements: Annotated[
        bool, Option(help="Add Chamfer loss, the paper's loss, and no subdivision. Slow.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, and not Markdown.")] = False,
    motions: Annotated[Path | None, Option(help="AMASS or BVH files to draw poses from.")] = None,
    body: options.Body = None,
    pretrained: options.Pretrained = None,
    device: options.Device = "cpu",
) -> None:
    """Score models, in tables shaped like the paper's first four."""
    from topofast.body.model import as_body
    from topofast.evaluation import cases, scores
    from topofast.pipelines.models import SHIPPED
    from topofast.pipelines.reconstruct import Reconstructor
    from topofast.training.people.generator import People
    from topofast.training.people.scans import scans_in

    warnings.filterwarnings("ignore", "the person touches")
    own = as_body(body)
    total = views * len(scans_in(scans)) if scans else 0
    generator = People(data, held_out=True, body=own, motions=motions)
    tables: Tables = {}
    for path in model or [SHIPPED]:
        reconstructor = Reconstructor.load(path, device, body=own, pretrained=pretrained)
        network, found = reconstructor.model, {}
        with progress() as bar:
            if people:
                trained_on = People(
                    data, held_out=True, body=as_body(network.body, "cpu"), motions=motions
                )
                found["Table 1: the autoencoder"] = scores.autoencoder(network, trained_on)
                some = bar.track(cases.generated(generator, people, network.config.size), people)
                surfaces, bodies = scores.over(reconstructor, some, refinements)
                found[f"Table 2: surfaces of {people} generated people"] = surfaces
                found["Table 3: their bodies"] = bodies
            if scans:
                some = bar.track(cases.scanned(scans, views), total)
                found[f"Table 4: surfaces in {total} renders of scans"] = scores.over(
                    reconstructor, some, refinements
                )[0]
        variant = [] if network.config.use_normals else ["without normals"]
        variant += ["linear regressor"] * (network.config.decoder == "linear")
        label = f" ({', '.join([str(path), *variant])})" if len(model or ()) > 1 else ""
        for title, rows in found.items():
            tables.setdefault(title, {}).update({name + label: row for name, row in rows.items()})
    print(json.dumps(tables, indent=2) if as_json else markdown(tables))


def markdown(tables: Tables) -> str:
    lines = []
    for title, rows in tables.items():
        columns = list(next(iter(rows.values())))
        lines += [title, "", f"| | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
        for name, row in rows.items():
            figures = (f"{row[c]:.{1 if 'mm' in c else 2 if 'cm' in c else 3}f}" for c in columns)
            plain = "".join(f"\\{c}" if c in "\\|*<[`" else c for c in " ".join(name.split()))
            lines.append(f"| {plain} | {' | '.join(figures)} |")
        lines.append("")
    return "\n".join(lines)
