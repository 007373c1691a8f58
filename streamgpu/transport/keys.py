"""CURVE keys, and the certificate files that ZeroMQ's own tools keep them in."""

import os
import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import zmq

from streamgpu.model.errors import ConfigError

Key: TypeAlias = str | PathLike[str]
"""A key's 40 characters, or the path of its file."""

_Z85 = r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}"
_LONGEST_FILE = 1 << 16


def read_key(key: Key, *, secret: bool = False, folder: Path = Path()) -> str:
    """No error repeats what may be a secret key."""
    text, kind = os.fspath(key), "secret" if secret else "public"
    path = _path(folder, text)
    if re.fullmatch(_Z85, text) and not path.is_file() and not path.suffix.startswith(".key"):
        return _checked(text)
    try:
        with path.open("rb") as file:
            content = file.read(_LONGEST_FILE).decode("utf-8-sig", "replace")
    except (OSError, ValueError) as error:
        if secret and not path.suffix.startswith(".key"):
            raise ConfigError("must be a .key_secret file, or a key's 40 characters") from None
        raise ConfigError(f"can't read {path}: {getattr(error, 'strerror', error)}") from None
    if found := re.search(rf"""(?m)^[ \t]*{kind}-key\s*=\s*["']?({_Z85})["']?\s*$""", content):
        return _checked(found[1])
    if re.fullmatch(_Z85, content.strip()):
        return _checked(content.strip())
    hint = "; name the .key_secret file" if secret else "; `streamgpu keygen` makes one"
    raise ConfigError(f"{path} holds no {kind} key{hint}")


def read_public_keys(keys: Key | Iterable[Key], folder: Path = Path()) -> tuple[str, ...]:
    """A folder stands for the .key files in it."""
    found = []
    for key in [keys] if isinstance(keys, str | PathLike) else keys:
        path = _path(folder, key)
        files = sorted(path.absolute().glob("*.key")) if _is_folder(path) else [key]
        found += [read_key(file, folder=folder) for file in files]
    return tuple(found)


def write_key_pair(stem: Path) -> tuple[Path, Path]:
    """The public file and the secret one, which only its owner can read. It replaces neither."""
    paths = stem.with_name(f"{stem.name}.key"), stem.with_name(f"{stem.name}.key_secret")
    if taken := next((path for path in paths if os.path.lexists(path)), None):
        raise ConfigError(f"{taken} exists, and a key is never replaced; choose another name")
    public, secret = (key.decode() for key in zmq.curve_keypair())
    shared = f'metadata\ncurve\n    public-key = "{public}"\n'
    _create(paths[1], 0o600, f'# Keep this file secret.\n{shared}    secret-key = "{secret}"\n')
    _create(paths[0], 0o644, f"# Give this file to peers.\n{shared}")
    return paths


def _path(folder: Path, name: Key) -> Path:
    try:
        return folder / Path(name).expanduser()
    except (RuntimeError, ValueError):  # no such user, so the name stands as a shell would leave it
        return folder / name


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # which reading it will report
        return False


def _create(path: Path, mode: int, text: str) -> None:
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(text)


def _checked(key: str) -> str:
    try:
        zmq.curve_public(key.encode())  # of any key, as it fails only if that doesn't decode
    except zmq.ZMQError:
        raise ConfigError("these 40 characters are no key") from None
    return key
