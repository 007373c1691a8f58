"""Reads a YAML config into its model, and says where each mistake is."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from yaml.composer import ComposerError
from yaml.parser import ParserError
from yaml.scanner import ScannerError

from streamgpu.engine.config.registry import InvalidStep
from streamgpu.model.errors import ConfigError, suggest

Model = TypeVar("Model", bound=BaseModel)
Place = Sequence[str | int]

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:file:([^{}]+)\}|(\w+)(?::-([^{}]*))?\})?")
_FORMS = "write ${NAME}, ${NAME:-default} or ${file:PATH}, or $${ for the characters themselves"
_IN_BRACES = "inside {}, put a space after each colon, and quotes or [] around what has a comma"
# YAML 1.1 reads 0100 as 64, 1:30 as 90, and `no` as false. As text, each gets its field's meaning.
_MISREAD = re.compile(r"[-+]?0[\d_]+|[-+]?[\d_]+(:[\d.]+)+|yes|no|on|off|\d{4}-\d+-\d.*", re.I)
_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+")
_ODD_SPACE = re.compile(r"[^\S \t\r\n]|\u200b")
_SHAPES = {
    "tuple_type": "must be a list, with `-` before each",
    "model_type": "must be a map",
    "dict_type": "must be a map",
}


class Misplaced(ConfigError):
    """A mistake that only the whole config shows, and the place in it to point at."""

    def __init__(self, problem: str, *place: str | int) -> None:
        super().__init__(problem)
        self.place = place


class _Loader(yaml.SafeLoader):
    """Expands variables in values, where they can't change the structure, and refuses repeats."""

    folder: Path

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            if _MISREAD.fullmatch(value):
                return self.DEFAULT_SCALAR_TAG
            if _EXPONENT.fullmatch(value):
                return "tag:yaml.org,2002:float"
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call, unused-ignore]

    def compose_scalar_node(self, anchor: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call, unused-ignore]
        if (event.tag or "").startswith("!"):  # `! is_open` would be read as `is_open`
            raise _mistake(event, "YAML takes ! for a tag; in a condition, write `not`")
        return super().compose_scalar_node(anchor)

    def construct_scalar(self, node: Any) -> Any:
        return _VARIABLE.sub(partial(self._expand, node), super().construct_scalar(node))

    def _expand(self, node: yaml.Node, match: re.Match[str]) -> str:
        file, name, default = match.groups()
        if match[0] == "$${":
            return "${"
        if file:
            try:
                return (self.folder / Path(file).expanduser()).read_text("utf-8-sig").strip()
            except (OSError, UnicodeError, RuntimeError) as error:
                cause = getattr(error, "strerror", error)
                raise _mistake(node, f"can't read {self.folder / file}: {cause}") from None
        if not name:  # the value isn't quoted, as it may be a key or hold a password
            raise _mistake(node, f"can't expand the ${{ in this value; {_FORMS}")
        value = os.environ.get(name) if default is None else os.environ.get(name) or default
        if value is None:
            raise _mistake(node, f"{name} is not set; set it, or write ${{{name}:-default}}")
        return str(value)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if node.flow_style and key.end_mark.index == value.end_mark.index:
                    raise _mistake(key, f"{key.value!r} has no value; {_IN_BRACES}")
                if key.value in seen:
                    raise _mistake(key, f"{key.value!r} is given twice")
                seen.add(key.value)
                if key.tag.endswith(":int") and key.value != str(n := self.construct_object(key)):
                    fix = f"put it in quotes if it is a name, or else write {n}"
                    raise _mistake(key, f"YAML takes {key.value} for the number {n}; {fix}")
        return super().construct_mapping(node, deep)


def _mistake(node: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def variables_in(content: bytes) -> set[str]:
    """The names of the environment's variables that a config may read."""
    return {match[2] for match in _VARIABLE.finditer(content.decode(errors="replace")) if match[2]}


def read_config(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


def load_config(model: type[Model], path: Path, content: bytes | None = None) -> Model:
    """`content` stands in for what the file holds."""
    root, written = _parse(path, read_config(path) if content is None else content)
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


def _parse(path: Path, content: bytes) -> tuple[Any, Any]:
    try:
        loader = _Loader(content)
        loader.folder = path.parent
        root = loader.get_single_node()
        return root, root and loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line, problem = _syntax_problem(error, content.decode(errors="replace").split("\n"))
        raise ConfigError(f"{path}:{line + 1}: {problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        problem = str(error).splitlines()[0]
        raise ConfigError(f"{path}: {problem}; a config is YAML, saved as UTF-8") from None


def _syntax_problem(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    """PyYAML tells what it expected. For the common slips, tell what was typed."""
    line, problem = error.problem_mark.line if error.problem_mark else 0, str(error.problem)
    if not isinstance(error, ScannerError | ParserError | ComposerError):
        return line, problem
    for number, text in reversed(list(enumerate(lines[: line + 1]))[-3:]):
        if space := _ODD_SPACE.search(text.partition("#")[0]):
            return number, f"U+{ord(space[0]):04X} only looks like a space; type a plain one"
    for sign, plainly in (
        ("'\\t'", "YAML takes no tabs here; indent with spaces"),
        ("'`'", "YAML takes no ` here; remove Markdown's fence, or put the value in quotes"),
        ("but got '{'", f"{problem}; inside brackets, put ${{...}} in quotes"),
        ("but got '['", f"{problem}; inside braces, put a type like uint8[3, 4] in quotes"),
        ("alias", f"{problem}; put a value that starts with * in quotes"),
        ("found '<scalar>'", f"{problem}; put quotes around all of a value that starts with one"),
        ("mapping values are not", f"{problem}; check the indent, or put the value in quotes"),
        ("another document", "a config is one YAML document; remove this `---`"),
    ):
        if sign in f"{error.context} {problem}":
            return line, plainly
    return line, problem


def _problems(model: type[BaseModel], error: ValidationError) -> Iterator[tuple[Place, str]]:
    """Where in the model's part of the file each mistake is, and what to say about it."""
    details = [(*_follow(model, detail["loc"]), detail) for detail in error.errors()]
    # A list or a union also complains as a whole when something inside it is wrong.
    outer = {place[:depth] for _, place, _ in details for depth in range(len(place))}
    for owner, place, detail in details:
        cause = detail.get("ctx", {}).get("error")
        if place in outer:
            continue
        if isinstance(cause, InvalidStep):
            name = cause.kind.name()
            for inner, text in _problems(cause.kind, cause.error):
                yield (*place, name, *inner), f"{name}: {text}"
            continue
        if isinstance(cause, Misplaced):
            yield cause.place, ": ".join([*map(str, place[:1]), str(cause)])
            continue
        keys = [key for key in place if isinstance(key, str)]
        if keys[-1:] == ["steps"] and isinstance(place[-1], int):
            keys = []  # what is wrong with a step starts with its name
        given, expected = detail["input"], detail.get("ctx", {}).get("expected", "")
        if detail["type"] == "extra_forbidden":
            key = keys.pop()
            known = (field.alias or name for name, field in owner.model_fields.items())
            text = f"unknown key {key!r}; {suggest(key, known)}"
        elif detail["type"] == "missing":
            text = f"needs `{keys.pop()}`"
        elif given is None and keys:
            text = "is empty; give it a value, or remove it"
        elif detail["type"] == "literal_error":
            choices = re.findall("'(.*?)'", expected)
            text = f"there is no {given!r}; {suggest(str(given).lower(), choices)}"
        elif detail["type"] in _SHAPES:
            text = _SHAPES[detail["type"]]
        elif detail["type"] == "string_type" and isinstance(given, int | float):
            text = f"must be text, got {given!r}; if that is meant, put it in quotes"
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
