"""Reads a YAML config into its model, and says where each mistake is."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from streamgpu.engine.registry import InvalidStep
from streamgpu.model.errors import ConfigError, suggest

Model = TypeVar("Model", bound=BaseModel)
Place = Sequence[str | int]

_VARIABLE = re.compile(r"\$(\$)(?=\{)|\$\{file:([^}]*)\}|\$\{(\w+)(?::-([^}]*))?\}")


class Misplaced(ConfigError):
    """A mistake that only the whole config shows, and the place in it to point at."""

    def __init__(self, problem: str, *place: str | int) -> None:
        super().__init__(problem)
        self.place = place


class _Loader(yaml.SafeLoader):
    """Expands variables in values, where they can't change the structure, and refuses repeats."""

    folder: Path

    def construct_scalar(self, node: Any) -> Any:
        def expand(match: re.Match[str]) -> str:
            escaped, file, name, default = match.groups()
            try:
                if file is not None:
                    return (self.folder / file).read_text(encoding="utf-8-sig").strip()
            except (OSError, UnicodeError) as error:
                raise _mistake(node, f"can't read {file}: {error}") from None
            value = escaped or os.environ.get(name)
            if not value and default is not None:
                value = default
            if value is None:
                raise _mistake(node, f"{name} is not set; set it, or write ${{{name}:-default}}")
            return str(value)

        return _VARIABLE.sub(expand, super().construct_scalar(node))

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _mistake(key, f"{key.value!r} is given twice")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _mistake(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def load_config(model: type[Model], path: Path) -> Model:
    root, written = _parse(path)
    if not isinstance(written, dict):
        raise ConfigError(f"{path}:1: a config is a map, with inputs, steps and outputs")
    written = {"name": path.stem} | {
        key: value for key, value in written.items() if value is not None
    }
    try:
        return model.model_validate(written, context={"folder": path.parent})
    except ValidationError as error:
        problems = dict(reversed(list(_problems(model, error))))  # the first at each place
        lines = sorted((_line(root, place), text) for place, text in problems.items())
        raise ConfigError("\n".join(f"{path}:{line}: {text}" for line, text in lines)) from None


def _parse(path: Path) -> tuple[Any, Any]:
    try:
        loader = _Loader(path.read_bytes())
        loader.folder = path.parent
        root = loader.get_single_node()
        return root, root and loader.construct_document(root)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        mark, problem = error.problem_mark, str(error.problem)
        if "'\\t'" in problem:
            problem = "YAML takes no tabs here; indent with spaces"
        elif "but got '{'" in problem:
            problem += "; inside brackets, put ${...} in quotes"
        raise ConfigError(f"{path}:{mark.line + 1 if mark else 1}: {problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        problem = str(error).splitlines()[0]
        raise ConfigError(f"{path}: {problem}; a config is YAML, saved as UTF-8") from None


def _problems(model: type[BaseModel], error: ValidationError) -> Iterator[tuple[Place, str]]:
    """Where in the model's part of the file each mistake is, and what to say about it."""
    for detail in error.errors():
        place, cause = detail["loc"], detail.get("ctx", {}).get("error")
        owner, place = _follow(model, place)
        if isinstance(cause, InvalidStep):
            name = cause.kind.name()
            for inner, text in _problems(cause.kind, cause.error):
                yield (*place, name, *inner), f"{name}: {text}"
            continue
        if isinstance(cause, Misplaced):
            yield cause.place, str(cause)
            continue
        keys = [key for key in place if isinstance(key, str) and key != "steps"]
        given, expected = detail["input"], detail.get("ctx", {}).get("expected", "")
        if detail["type"] == "extra_forbidden":
            key = keys.pop()
            text = f"unknown key {key!r}; {suggest(key, owner.model_fields)}"
        elif detail["type"] == "missing":
            text = f"needs `{keys.pop()}`"
        elif detail["type"] == "literal_error":
            choices = re.findall("'(.*?)'", expected)
            text = f"there is no {given!r}; {suggest(str(given), choices)}"
        elif detail["type"] in ("tuple_type", "model_type"):
            text = (
                "must be a list, with `-` before each"
                if "tuple" in detail["type"]
                else "must be a map"
            )
        elif cause:
            text = str(cause)
        else:
            text = f"{re.sub('^Input should', 'must', detail['msg'])}, got {given!r}"
        yield place, ": ".join([*keys, text])


def _follow(model: type[BaseModel], place: Place) -> tuple[type[BaseModel], tuple[str | int, ...]]:
    """The model that has the place's last key, and the place without pydantic's union labels."""
    owner, inner = model, model
    kept: list[str | int] = []
    for key in place:
        if isinstance(key, str) and (key in ("float", inner.__name__) or "[" in key):
            continue
        kept.append(key)
        if isinstance(key, str):
            owner = inner
            annotation = getattr(owner.model_fields.get(key), "annotation", None)
            for kind in annotation, *get_args(annotation):
                if isinstance(kind, type) and issubclass(kind, BaseModel):
                    inner = kind
    return owner, tuple(kept)


def _line(node: yaml.Node, place: Place) -> int:
    """The line of the place, or of as much of it as is written."""
    line = node.start_mark.line
    for key in place:
        if isinstance(node, yaml.SequenceNode) and isinstance(key, int):
            node = node.value[key]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                if name.value == key:
                    node, line = value, name.start_mark.line
    return int(line) + 1
