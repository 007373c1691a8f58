"""The kinds of parameter that connectors share."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ByteSize


def url_of(*schemes: str) -> AfterValidator:
    """Of any scheme, if none is given. Its errors quote nothing, as a URL may hold a password."""

    def check(url: str) -> str:
        try:
            parts = urlsplit(url)
            is_whole = parts.hostname and parts.port != 0 and not re.search(r"[\s#]", url)
        except ValueError:
            is_whole = False
        if not is_whole or (schemes and parts.scheme not in schemes):
            forms = " or ".join(f"{scheme}://host:port" for scheme in schemes or ["rtsp"])
            raise ValueError(f"must be like {forms}, with any / ? or # in a password %-encoded")
        return url

    return AfterValidator(check)


def shown(url: str) -> str:
    """For the log. Cameras and webhooks also take passwords in the path or the query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if parts.scheme else url


def _is_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _is_no_file(path: Path) -> Path:
    if path.exists() and not path.is_dir():
        raise ValueError(f"{path} is a file; name a folder")
    return path


def _is_positive(amount: timedelta | int) -> timedelta | int:
    if not amount or (isinstance(amount, int) and amount < 0):
        raise ValueError("must be more than 0")
    return amount


File = Annotated[Path, AfterValidator(_is_file)]
Folder = Annotated[Path, AfterValidator(_is_no_file)]
Duration = Annotated[timedelta, AfterValidator(_is_positive)]
Size = Annotated[ByteSize, AfterValidator(_is_positive)]
