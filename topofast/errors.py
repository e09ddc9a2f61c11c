"""The exceptions and warnings that topofast raises on purpose."""


class InputError(ValueError):
    """An argument or a file that topofast cannot use. The message names it, and the cause."""


class BackendError(RuntimeError):
    """The native backend was demanded and cannot serve. The message says why."""


class ReconstructionError(RuntimeError):
    """The input was readable, but no person could be made of it."""
