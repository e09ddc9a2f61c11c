"""Messages and progress, all on stderr."""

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


def progress() -> "Progress":
    from rich import progress as rp

    columns = rp.TextColumn("{task.description}", markup=False), rp.BarColumn()
    times = rp.MofNCompleteColumn(), rp.TimeElapsedColumn(), rp.TimeRemainingColumn()
    hidden = not console.is_terminal
    return rp.Progress(*columns, *times, console=console, transient=True, disable=hidden)
