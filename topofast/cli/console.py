"""Messages and progress, all on stderr."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console

from topofast.errors import BackendError, InputError, ReconstructionError

if TYPE_CHECKING:
    from rich.progress import Progress

#: Errors that are the user's to mend, and so get one line instead of a traceback.
EXPECTED = (InputError, ReconstructionError, BackendError, OSError, FloatingPointError, MemoryError)

# File names are users' text, and must not be read as markup.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def report(kind: str, message: object) -> None:
    text = "".join(c if c.isprintable() else " " for c in str(message))  # No escape sequences.
    console.print(f"{kind}: {text}", style="bold")


@contextmanager
def loading() -> Iterator[None]:
    """What is loaded stays to the end, and collecting among it would take a fifth of the time."""
    gc.disable()
    try:
        with console.status("loading"):
            yield
    finally:
        gc.freeze()
        gc.enable()


def progress() -> "Progress":
    from rich import progress as rp

    columns = rp.TextColumn("{task.description}", markup=False), rp.BarColumn()
    times = rp.MofNCompleteColumn(), rp.TimeElapsedColumn(), rp.TimeRemainingColumn()
    hidden = not console.is_terminal
    return rp.Progress(*columns, *times, console=console, transient=True, disable=hidden)
