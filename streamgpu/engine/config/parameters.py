"""Holds the `parameters` of a Python input or output to its function's signature."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import GenericAlias, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic_core import InitErrorDetails
from typing_extensions import TypedDict

from streamgpu.compiler.functions import function_name
from streamgpu.compiler.settings import Duration
from streamgpu.model.errors import suggest

_SECONDS: TypeAdapter[float] = TypeAdapter(Duration)
_LENIENT = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)


@dataclass(frozen=True, eq=False)
class Call:
    """A function with its parameters. A reload keeps one that is equal running."""

    function: Callable[..., Any]
    parameters: Mapping[str, Any] = field(repr=False)

    def __call__(self, *first: Any) -> Any:
        return self.function(*first, **self.parameters)

    def __eq__(self, other: object) -> bool:
        try:
            return isinstance(other, Call) and vars(self) == vars(other)
        except ValueError:  # arrays
            return False


def is_context(function: Callable[..., Any]) -> bool:
    """Whether an output's function opens its callback, instead of being it."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isclass(function):
        return hasattr(function, "__enter__") or hasattr(function, "__aenter__")
    inner = inspect.unwrap(function)  # from under `@contextmanager`
    return inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)


def check_parameters(
    function: Callable[..., Any], given: dict[str, Any], folder: Path, *, takes_row: bool
) -> dict[str, Any]:
    """The values as their annotations ask. No error quotes one, as it may hold a password."""
    if not (signature := _signature(function)):
        return given
    wanted = list(signature.parameters.values())
    if takes_row and not (wanted and wanted[0].kind < inspect.Parameter.KEYWORD_ONLY):
        raise ValueError(f"{function_name(function)} must take a row, as in f(row)")
    named = {
        p.name: p for p in wanted[takes_row:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    mistakes = [
        InitErrorDetails(type="missing", loc=(name,), input="")
        for name, parameter in named.items()
        if parameter.default is parameter.empty and name not in given
    ]
    if not any(p.kind is p.VAR_KEYWORD for p in wanted):
        unknown = f"{function_name(function)} has no such parameter"
        for name in given.keys() - named.keys():
            mistakes.append(_mistake((name,), f"{unknown}; {suggest(name, named)}"))
    types = {name: _in_config(p.annotation, folder) for name, p in named.items() if name in given}
    fields = with_config(_LENIENT)(TypedDict("Parameters", types))  # type: ignore[operator]
    try:
        given = given | TypeAdapter(fields).validate_python(given)
    except ValidationError as error:
        mistakes += _reworded(error, given)
    if mistakes:
        raise ValidationError.from_exception_data("parameters", mistakes, hide_input=True)
    return given


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    for evaluates in True, False:  # an annotation may name what only a type checker imports
        try:
            return inspect.signature(function, eval_str=evaluates)
        except Exception:  # or the function is written in C
            continue
    return None


def _in_config(annotation: Any, folder: Path) -> Any:
    """The type, with its paths and durations written as they are elsewhere in a config."""
    if annotation is inspect.Parameter.empty or isinstance(annotation, str):
        return Any
    if annotation is Path:
        return Annotated[Path, AfterValidator(lambda path: (folder / path.expanduser()).absolute())]
    if annotation is timedelta:
        return Annotated[timedelta, BeforeValidator(_SECONDS.validate_python)]
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return Annotated[_in_config(inner[0], folder), *inner[1:]]
    if origin in (Union, UnionType):
        return Union[*(_in_config(each, folder) for each in inner)]
    if isinstance(annotation, GenericAlias) and origin is not Callable:
        return GenericAlias(origin, tuple(_in_config(each, folder) for each in inner))
    return annotation


def _reworded(error: ValidationError, given: Any) -> Iterator[InitErrorDetails]:
    for detail in error.errors():
        place, value = list[str | int](), given
        for key in detail["loc"]:  # some of which are pydantic's names for a union's members
            keys = range(len(value)) if isinstance(value, list | tuple) else value
            if isinstance(keys, dict | range) and (key in keys or detail["type"] == "missing"):
                place.append(key)
                value = value[key] if key in keys else None
        cause = detail.get("ctx", {}).get("error")
        text = str(cause or re.sub("^(Input|String) should", "must", detail["msg"]))
        yield _mistake(tuple(place), text)


def _mistake(place: tuple[str | int, ...], text: str) -> InitErrorDetails:
    return InitErrorDetails(
        type="value_error", loc=place, input="", ctx={"error": ValueError(text)}
    )
