"""A user's CUDA file: its text with what it includes, and the signatures of its functions.

Only names are read from the text. Whether the types fit is left to the compiler.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from streamgpu.compiler.files import find_file
from streamgpu.compiler.operation import THREADS
from streamgpu.model.errors import suggest

WARP = 32

_UNREAD = re.compile(r"""//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'""")
_INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)([">])')
# NVRTC has no such files, and needs none for what kernels use of them.
_BUILT_IN = re.compile(
    r"c?(stdint|stddef|stdio|math|assert|float)(\.h)?|climits|(limits|cuda|cuda_runtime)\.h"
)
# Of their constants it has none, so a kernel gets those that it names.
_CONSTANTS = {
    "M_PI": repr(math.pi),
    "M_E": repr(math.e),
    "M_SQRT2": repr(math.sqrt(2)),
    "M_LN2": repr(math.log(2)),
    "M_LN10": repr(math.log(10)),
    "INFINITY": "__builtin_bit_cast(float, 0x7f800000)",
    "NAN": "__builtin_bit_cast(float, 0x7fc00000)",
    "FLT_MAX": "0x1.fffffep127f",
    "FLT_MIN": "0x1p-126f",
    "FLT_EPSILON": "0x1p-23f",
    "DBL_MAX": "0x1.fffffffffffffp1023",
    "DBL_MIN": "0x1p-1022",
    "DBL_EPSILON": "0x1p-52",
    "INT_MAX": "0x7fffffff",
    "INT_MIN": "(-0x7fffffff - 1)",
    "UINT_MAX": "0xffffffffu",
    **{f"INT{n}_MAX": hex(2 ** (n - 1) - 1) for n in (8, 16, 32, 64)},
    **{f"INT{n}_MIN": f"(-{2 ** (n - 1) - 1:#x} - 1)" for n in (8, 16, 32, 64)},
    **{f"UINT{n}_MAX": hex(2**n - 1) for n in (8, 16, 32, 64)},
}
_CONTROL = {"if", "for", "while", "switch", "constexpr", "catch"}
_FEW_WORDS = 48
_CLOSING = {"(": ")", "{": "}"}


@dataclass(frozen=True)
class Place:
    path: Path
    line: int

    @property
    def directive(self) -> str:
        return f"#line {self.line} {json.dumps(str(self.path), ensure_ascii=False)}"

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    place: Place


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    place: Place
    words: frozenset[str]
    """In its body, and in those of the functions that it calls."""
    indexed: frozenset[str]
    """The names that its body has as `name[thread]`."""

    @property
    def takes_thread(self) -> bool:
        return any(parameter.name == "thread" for parameter in self.parameters)

    @property
    def group(self) -> int:
        """How many of its threads work together: a block, a warp or one."""
        if any(word.startswith(("__syncthreads", "__shared__")) for word in self.words):
            return THREADS
        return WARP if any(re.fullmatch(r"__syncwarp|__\w+_sync", w) for w in self.words) else 1

    @property
    def is_short(self) -> bool:
        """Its time is that of its loads, and several copies of it compile quickly."""
        has_loops = self.words & {"for", "while", "do"}
        return self.group == 1 and not has_loops and len(self.words) <= _FEW_WORDS


@dataclass(frozen=True)
class Program:
    """It is read with the config, so what runs is what was checked, until the next reload."""

    path: Path
    lines: tuple[tuple[Place, str], ...]

    @property
    def text(self) -> str:
        """For the compiler, which then reports the user's files and lines."""
        named = set(re.findall(r"\w+", self._code)) - set(self.macros)
        constants = ((name, value) for name, value in _CONSTANTS.items() if name in named)
        written = [f"#ifndef {name}\n#define {name} {value}\n#endif" for name, value in constants]
        last = None
        for place, line in self.lines:
            if last != Place(place.path, place.line - 1):
                written.append(place.directive)
            written.append(line)
            last = place
        return "\n".join(written)

    @property
    def digest(self) -> str:
        """Of its code, without comments and layout."""
        text = _UNREAD.sub(lambda found: " " if found[0][0] == "/" else found[0], self._joined)
        return hashlib.sha256(" ".join(re.findall(r"\w+|\S", text)).encode()).hexdigest()[:16]

    @property
    def macros(self) -> list[str]:
        return re.findall(r"(?m)^\s*#\s*define\s+(\w+)", self._code)

    def signature(self, name: str) -> Signature:
        """Raises `ValueError` unless there is one such function that can be called."""
        if name not in self._functions:
            hint = suggest(name, self._functions)
            raise ValueError(f"{self.path} has no function {name!r} (see `function`); {hint}")
        (start, listed, body), *others = self._functions[name]
        place = self._place(start)
        before = re.split(r"[;{}]", self._code[:start])[-1]
        if others or re.search(r"\btemplate\b", before):
            raise ValueError(f"{place}: {name} can't be overloaded or a template")
        if "__global__" in before:
            fix = "make it __device__, and take `int thread` as a parameter"
            raise ValueError(f"{place}: {name} is __global__, but streamgpu launches it; {fix}")
        if re.search(r"\breturn\s*[^\s;]", self._code[body]) and not re.search(r"\bvoid\b", before):
            fix = "make it void, and write to the parameter `result`"
            raise ValueError(f"{place}: what {name} returns would be lost; {fix}")
        words = self._words(name)
        if used := words & {"blockIdx", "gridDim"}:
            fix = "take `int thread` or `int threads` as a parameter instead"
            raise ValueError(f"{place}: {name} uses {min(used)}, which spans many rows; {fix}")
        indexed = frozenset(re.findall(r"(\w+)\s*\[\s*thread\s*]", self._code[body]))
        return Signature(name, tuple(self._parameters(listed)), place, words, indexed)

    @cached_property
    def _joined(self) -> str:
        return "\n".join(line for _, line in self.lines)

    @cached_property
    def _code(self) -> str:
        return _blanked(self._joined)

    @cached_property
    def _functions(self) -> dict[str, list[tuple[int, slice, slice]]]:
        """By name: where each definition starts, its parameters and its body."""
        code, found = self._code, dict[str, list[tuple[int, slice, slice]]]()
        for name in re.finditer(r"\b(\w+)\s*\(", code):
            listed = _inside(code, name.end())
            opening = re.compile(r"\)[\s\w]*\{").match(code, listed.stop)
            if opening and name[1] not in _CONTROL:
                body = _inside(code, opening.end())
                found.setdefault(name[1], []).append((name.start(), listed, body))
        return found

    def _words(self, name: str) -> frozenset[str]:
        words, unread = set[str](), [name]
        while unread:
            for *_, body in self._functions.get(unread.pop(), ()):
                unread += (new := set(re.findall(r"\w+", self._code[body])) - words)
                words |= new
        return frozenset(words)

    def _parameters(self, listed: slice) -> Iterator[Parameter]:
        for written in re.compile(r"[^,]+").finditer(self._code, listed.start, listed.stop):
            if (text := written[0].strip()) in ("", "void"):
                continue
            place = self._place(written.start() + len(written[0].rstrip()) - 1)
            if not (parts := re.fullmatch(r"([^=(]*[\s*&>])(\w+)\s*(\[[^]]*\])?", text)):
                raise ValueError(f"{place}: a parameter must be a type and a name, got {text!r}")
            yield Parameter(parts[2], parts[1] + "*" * bool(parts[3]), place)

    def _place(self, offset: int) -> Place:
        return self.lines[self._code.count("\n", 0, offset)][0]


def _blanked(text: str) -> str:
    """With spaces for comments and quoted text."""
    return _UNREAD.sub(lambda found: re.sub(".", " ", found[0]), text)


def _inside(code: str, start: int) -> slice:
    """Of the bracket that ends at `start`."""
    opening, depth = code[start - 1], 1
    for bracket in re.compile(f"[{opening}{_CLOSING[opening]}]").finditer(code, start):
        if not (depth := depth + (1 if bracket[0] == opening else -1)):
            return slice(start, bracket.start())
    return slice(start, len(code))


def _lines(path: Path, seen: set[Path]) -> Iterator[tuple[Place, str]]:
    """Each file that it includes comes once, in its place."""
    seen.add(path)
    try:
        text = "\n".join(path.read_text("utf-8-sig", "replace").splitlines())
    except OSError as error:
        raise ValueError(f"can't read {path}: {error.strerror}") from None
    if "\0" in text:
        raise ValueError(f"{path} must be CUDA source, saved as UTF-8")
    pairs = zip(text.split("\n"), _blanked(text).split("\n"), strict=True)
    for number, (line, code) in enumerate(pairs, 1):
        place, include = Place(path, number), _INCLUDE.match(line)
        if not include or (include[2] == ">" and not _BUILT_IN.fullmatch(include[1])):
            yield place, line
            continue
        yield place, line[include.end() :]
        if "include" not in code:  # it is in a comment
            continue
        if include[2] == '"' and (included := (path.parent / include[1]).resolve()).is_file():
            yield from () if included in seen else _lines(included, seen)
        elif not _BUILT_IN.fullmatch(include[1]):
            raise ValueError(f"{place}: there is no file {included}")


def _read(written: Any) -> Program:
    if isinstance(written, Program):
        return written
    return Program(path := find_file(written), tuple(_lines(path, set())))


CudaFile = Annotated[
    Program,
    PlainValidator(_read),
    # State lasts while this is the same: other code may not be able to use what this code left.
    PlainSerializer(lambda program: program.digest, when_used="json"),
    WithJsonSchema({"type": "string", "format": "file"}),
]
