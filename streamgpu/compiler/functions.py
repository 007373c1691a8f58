"""Finds the user's function that a config names."""

import hashlib
import importlib
import importlib.util
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, ValidationInfo, WithJsonSchema

from streamgpu.compiler.files import config_folder
from streamgpu.model.errors import suggest

log = logging.getLogger("streamgpu")

_CODE = "__streamgpu_code__"  # in a module: its file's content when it was imported
_FROM_FILE = "__at_"  # in a module's name, between its file's stem and the hash of its path


def find_function(reference: Any, info: ValidationInfo) -> Any:
    """`file.py:name` is relative to the config; `package.module:name` is imported."""
    if not isinstance(reference, str):
        return reference
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise ValueError(f"must be like file.py:function or module:function, got {reference!r}")
    folder = (info.context or {}).get("folder", config_folder.get())
    path = Path(folder, Path(where).expanduser()).resolve()
    if where.endswith(".py") and not path.is_file():
        raise ValueError(f"there is no file {path}")
    try:
        module = _run_file(path) if where.endswith(".py") else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        lines = [at.lineno for at in extract_tb(error.__traceback__) if at.filename == str(path)]
        line = f" at its line {lines[-1]}" if lines else ""
        raise ValueError(f"importing {where} raised {error!r}{line}") from error
    with suppress(AttributeError):
        if not isinstance(found := reduce(getattr, name.split("."), module), ModuleType):
            return found
    functions = (key for key, value in vars(module).items() if callable(value))
    known = getattr(module, "__all__", functions)
    raise ValueError(f"{where} has no {name!r}; {suggest(name, known)}")


def function_name(function: Any) -> str:
    """The same after a restart, and after its folder has moved, so that state is kept."""
    if isinstance(function, partial):
        return function_name(function.func)
    named = function if hasattr(function, "__qualname__") else type(function)
    module = str(getattr(named, "__module__", ""))
    stem, is_file, _ = module.rpartition(_FROM_FILE)
    return f"{f'{stem}.py' if is_file else module}:{named.__qualname__}"


def _run_file(path: Path) -> ModuleType:
    """Once for each file, so that functions from it share its globals."""
    name = f"{path.stem}{_FROM_FILE}{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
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
    code = path.read_bytes()
    if vars(sys.modules[name]).setdefault(_CODE, code) != code:
        log.warning("%s has changed, but its old code runs on until a restart", path)
    return sys.modules[name]


Function = Annotated[
    Callable[..., Any],
    BeforeValidator(find_function),
    PlainSerializer(function_name, when_used="json"),
    WithJsonSchema({"type": "string", "format": "file.py:function"}),
]
"""`file.py:function`, relative to the config; `module:function`; or any callable."""
