"""The public interface as a list of facts, each of which a user's program may rely on.

`python -m tests.compatibility.interface` adds the new ones to interface.txt. It removes none.
"""

import inspect
import re
import tomllib
from importlib import import_module
from pathlib import Path

import typer
from pydantic import BaseModel

import streamgpu as sg
from streamgpu.cli import make_app
from streamgpu.cli.cases import Case
from streamgpu.compiler.step import Step
from streamgpu.compiler.translate import CONSTANTS, FUNCTIONS
from streamgpu.engine.config.registry import step_kinds
from streamgpu.engine.session import Session
from streamgpu.model.quantities import _BYTES, _SECONDS
from streamgpu.service.metrics import METRICS
from streamgpu.wire.formats import READERS, WRITERS

KEPT = Path(__file__).with_name("interface.txt")
MODULES = "streamgpu", "streamgpu.steps", "streamgpu.client", "streamgpu.connectors"
BOUNDS = {"le": "as high as", "lt": "nearly", "ge": "as low as", "gt": "just over"}
BOUND = re.compile(rf"(.+) may be ({'|'.join(BOUNDS.values())}) (\S+)")
PROTOCOLS = re.compile(r"__a?(enter|exit|iter|call)__")


def today():
    return {*_python(), *_configs(), *_commands(), *_names()}


def kept():
    return {*KEPT.read_text(encoding="utf-8").splitlines()}


def lost(then, now):
    """The facts that hold no longer. A range may widen, or lose its bound."""
    ends = dict(_bound(match) for match in map(BOUND.fullmatch, now) if match)
    for fact in sorted(then - now):
        if match := BOUND.fullmatch(fact):
            end, reach = _bound(match)
            if ends.get(end, reach) >= reach:
                continue
        yield fact


def _bound(match):
    """Which end of which key it is, and how far out."""
    path, words, number = match.groups()
    is_upper = words in (BOUNDS["le"], BOUNDS["lt"])
    return (path, is_upper), (float(number) * (1 if is_upper else -1), words.startswith("as"))


def _python():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield f"python {(path := f'{module.__name__}.{name}')}"
            if inspect.isclass(thing := getattr(module, name)):
                yield from _class(path, thing)
            elif inspect.isfunction(thing):
                yield from _signature(path, thing)
    yield from _class("Pipeline.open()", Session, is_made_by_users=False)


def _class(path, kind, is_made_by_users=True):
    if issubclass(kind, BaseException):
        yield from (f"python {path} is caught as {base.__name__}" for base in kind.__mro__[1:-3])
    if issubclass(kind, Step):
        return  # its parameters are all of it
    ours = [base for base in kind.__mro__ if base.__module__.startswith("streamgpu")]
    for name in {name for base in ours for name in vars(base)} - {*dir(BaseModel)}:
        if not name.startswith("_") or PROTOCOLS.fullmatch(name):
            yield f"python {path}.{name}"
            if inspect.isroutine(member := getattr(kind, name)) and not name.endswith("exit__"):
                yield from _signature(f"{path}.{name}", member)
    if is_made_by_users and not issubclass(kind, BaseModel) and inspect.isfunction(kind.__init__):
        yield from _signature(path, kind.__init__)


def _signature(path, function):
    if inspect.iscoroutinefunction(function):
        yield f"python {path} is awaited"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    named = [
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    yield f"python {path} needs only ({', '.join(p.name for p in named if p.default is p.empty)})"
    for place, each in enumerate(parameters):
        at = f" at {place}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        yield f"python {path} takes {each.replace(annotation=each.empty)}{at}"


def _configs():
    for name, model in ("config", sg.Pipeline), ("case", Case), ("step *", Step):
        yield from _keys(name, model)
    for name, kind in step_kinds().items():
        yield from _keys(f"step {name}", kind, inherited=Step.model_fields)
        if kind.main:
            yield f"step {name} sets {kind.main} by its value"


def _keys(path, model, inherited=()):
    fields = {field.alias or key: field for key, field in model.model_fields.items()}
    yield f"{path} needs only ({', '.join(k for k, f in fields.items() if f.is_required())})"
    for key in fields.keys() - {*inherited}:
        default = fields[key].get_default(call_default_factory=True)
        is_plain = isinstance(default, bool | int | float | str | tuple | None)
        yield f"{path}.{key}" + f" = {default!r}" * is_plain
        yield from _values(f"{path}.{key}", fields[key].annotation, model)
        yield from _range(f"{path}.{key}", fields[key].metadata)


def _range(path, notes):
    for note in notes:
        yield from _range(path, getattr(note, "metadata", ()))
        for kind, words in BOUNDS.items():
            if isinstance(number := getattr(note, kind, None), int | float):
                yield f"{path} may be {words} {number}"


def _values(path, annotation, owner):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        if annotation not in (Step, owner):
            yield from _keys(path, annotation)
    elif str(annotation).startswith("typing.Literal["):
        yield from (f"{path} may be {choice!r}" for choice in annotation.__args__)
    else:
        yield from _range(path, getattr(annotation, "__metadata__", ()))
        for part in getattr(annotation, "__args__", ()):
            yield from _values(path, part, owner)


def _commands():
    for name, command in typer.main.get_command(make_app()).commands.items():
        types = inspect.get_annotations(inspect.unwrap(command.callback))
        needed = " ".join(each.name for each in command.params if each.required)
        yield f"command {name} needs only ({needed})"
        for place, each in enumerate(command.params):
            for spelling in each.opts:
                if not spelling.startswith("-"):
                    yield f"command {name} takes {spelling} at {place}"
                    continue
                yield f"command {name} {spelling} = {each.default!r}"
                yield from _values(f"command {name} {spelling}", types[each.name], None)


def _names():
    project = tomllib.loads((KEPT.parents[2] / "pyproject.toml").read_text())["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"].keys() - {"dev"})
    yield from (f"expression {name}" for name in (*FUNCTIONS, *CONSTANTS))
    yield from (f"unit {name} = {size:g}" for name, size in (_SECONDS | _BYTES).items())
    yield from (f"format in {name}" for name in READERS)
    yield from (f"format out {name}" for name in WRITERS)
    yield from (f"metric {name} is a {kind}" for name, (kind, _) in METRICS.items())
    # A further member of `Step` would take a name from the parameters of other packages' steps.
    reserved = sorted(name for name in {*dir(Step)} - {*dir(BaseModel)} if name[0] != "_")
    yield f"plugins' parameters may have any name but ({', '.join(reserved)})"


if __name__ == "__main__":
    KEPT.touch()
    KEPT.write_text("".join(f"{fact}\n" for fact in sorted(kept() | today())), encoding="utf-8")
