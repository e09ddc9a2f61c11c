"""The command line: the only place that prints or exits.

Commands import what they need when they run, so that `--help` never waits for torch.
"""

import gc
import sys
import warnings

import typer

from topofast.cli import doctor, evaluation, meshing, training
from topofast.cli.console import EXPECTED, report

app = typer.Typer(
    help="A photo or a scan in, a clothed human mesh with a fixed topology out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    meshing.reconstruct,
    meshing.register,
    meshing.animate,
    training.prepare,
    training.train,
    evaluation.evaluate,
    doctor.doctor,
):
    app.command()(command)


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: report("warning", message)
    try:
        app(prog_name="topofast")
    except EXPECTED as error:
        report("error", error)
        sys.exit(1)
    finally:
        gc.freeze()  # Or Python would spend a second collecting, on its way out.
