"""Moves a mesh's vertices onto an implicit surface, and keeps its topology."""

import sys
from types import ModuleType
from typing import Any

from topofast.register.api import Registration, register

__all__ = ["Registration", "register"]


class _CallableModule(ModuleType):
    """`topofast.register` names both this module and its function, whichever way it is imported."""

    def __call__(self, *arguments: Any, **options: Any) -> Registration:
        return register(*arguments, **options)


sys.modules[__name__].__class__ = _CallableModule
