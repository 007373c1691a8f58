"""Finds the user's function that a config names."""

import hashlib
import importlib
import importlib.util
import sys
from functools import reduce
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from pydantic import ValidationInfo

from streamgpu.model.errors import suggest


def find_function(reference: Any, info: ValidationInfo) -> Any:
    """`file.py:name` is relative to the config; `package.module:name` is imported."""
    if not isinstance(reference, str):
        return reference
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise ValueError(f"must be like file.py:function or module:function, got {reference!r}")
    path = Path((info.context or {}).get("folder", ""), Path(where).expanduser()).resolve()
    if where.endswith(".py") and not path.is_file():
        raise ValueError(f"there is no file {path}")
    try:
        module = _run_file(path) if where.endswith(".py") else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        lines = [at.lineno for at in extract_tb(error.__traceback__) if at.filename == str(path)]
        line = f" at its line {lines[-1]}" if lines else ""
        raise ValueError(f"importing {where} raised {error!r}{line}") from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        functions = (key for key, value in vars(module).items() if callable(value))
        raise ValueError(f"{where} has no {name!r}; {suggest(name, functions)}") from None


def _run_file(path: Path) -> ModuleType:
    """Once for each file, so that functions from it share its globals."""
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # like a script, it may import its neighbours
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
