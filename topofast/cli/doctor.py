"""`topofast doctor`."""

import json
from typing import Annotated

from typer import Exit, Option


def doctor(as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Say which backend runs and why, and check it against the reference."""
    from topofast.diagnosis import diagnose

    found = diagnose()
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print(
            "topofast {topofast}, torch {torch}, Python {python}, {threads} threads".format(**found)
        )
        if found["extension"]:
            cuda = "with" if found["built_with_cuda"] else "without"
            print(f"extension: {found['extension']}, built {cuda} CUDA")
        for device, report in found["devices"].items():
            kernels = f" ({report['kernels']})" if report["kernels"] else ""
            print(f"{device}: {report['backend']}{kernels}, because {report['why']}")
            for op, error in report["errors"].items():
                print(f"  {op}: values and gradients within {error:.1e} of the float64 reference")
            print(
                "  agrees with the reference"
                if report["agrees"]
                else "  DISAGREES with the reference"
            )
    if not found["ok"]:
        raise Exit(1)
