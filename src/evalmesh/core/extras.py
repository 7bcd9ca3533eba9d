"""Optional dependencies."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, from evalmesh's '{extra}' extra. "
            f'In a checkout of evalmesh, run: pip install ".[{extra}]"'
        ) from error
