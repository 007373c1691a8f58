"""What the readers of text files share."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path

from streamgpu.model.errors import Error

log = logging.getLogger("streamgpu")

_NOT_UTF8 = re.compile("[\udc80-\udcff]+")


class FileError(Error, ValueError):
    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(f"{path}:{line}: {problem}")


def note(path: Path, line: int, text: str) -> None:
    log.warning("%s:%d: %s", path, line, text)


@contextmanager
def open_text(path: Path) -> Iterator[TextIOWrapper]:
    """UTF-8, -16 or -32, with any line ends. Give what is read to `mend`."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        yield TextIOWrapper(file, encoding, errors)


def mend(text: str) -> str:
    """Bytes that aren't UTF-8 are taken as Windows-1252, which is how Excel saves."""
    return text if text.isascii() else _NOT_UTF8.sub(_as_windows, text)


def _as_windows(found: re.Match[str]) -> str:
    return found[0].encode(errors="surrogateescape").decode("cp1252", "replace")
