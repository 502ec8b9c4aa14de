"""The user's own code, which only a flag can name: FILE.py:FUNCTION, or for a scorer also MODULE:FUNCTION."""

import functools
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from ensembles.errors import InvalidInputError


def names_function(name: str) -> bool:
    return ".py:" in name or name.endswith(".py")


def load_function(what: str, place: str) -> Any:
    module, _, name = place.rpartition(":")
    if not (module and name.isidentifier()):
        raise InvalidInputError(f"Write the {what} as FILE.py:FUNCTION; got {place!r}.")
    try:
        if str(folder := Path(module).parent.resolve()) not in sys.path:
            sys.path.append(str(folder))  # for the modules beside it
        is_file = module.endswith(".py")
        return getattr(_run(Path(module).resolve()) if is_file else importlib.import_module(Path(module).name), name)
    except Exception as error:
        raise InvalidInputError(f"Cannot load the {what} {place}: {type(error).__name__}: {error}.") from None


def checker_named(name: str | None) -> Any:
    if name and names_function(name):
        return load_function("checker", name)
    return {"none": False, "false": False, "true": True}.get((name or "").lower(), name)


@functools.cache
def _run(path: Path) -> ModuleType:
    """By its path, since a file such as agents.py has the name of an installed package."""
    spec = importlib.util.spec_from_file_location(f"ensembles_user_{path.stem}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
