"""The parts of a ZeroMQ message, and the names that travel in them."""

import re
from typing import TypeAlias

from streamgpu.model.errors import Rejected

Part: TypeAlias = bytes | memoryview
"""A flat run of bytes, so that `len` gives its size."""

OK = b"OK"
ERROR = b"ERROR: "

_PICKLE = re.compile(rb"(?:[^ \x80]{1,255} )?\x80[\x02-\x05]")


def to_name(name: object) -> str:
    """A topic or a key as text. Bytes that aren't UTF-8 are escaped, so names stay distinct."""
    if type(name) is str and name.isascii():
        return name
    if isinstance(name, (bytes, memoryview)):
        return str(name, "utf-8", "backslashreplace")
    return from_name(name).decode()


def from_name(name: object) -> bytes:
    return str(name).encode("utf-8", "backslashreplace")


def brief(value: object) -> str:
    """A value from the wire, made safe and short enough to quote in an error."""
    try:
        text = ascii(value[:64] if isinstance(value, str | bytes | list) else value)
    except RecursionError:
        return f"a deeply nested {type(value).__name__}"
    return text if len(text) <= 60 else f"{text[:57]}..."


def refuse_pickle(part: Part) -> None:
    """Only for a part where a header or a record belongs: pixels can look like a pickle too."""
    if _PICKLE.match(part) and part[-1] == ord("."):
        raise Rejected(
            "pickle",
            "the message is a pickle (send_pyobj), which can run code and so is never opened; "
            "send records with send_json or msgpack, and arrays with streamgpu.client.Publisher "
            "or pyzmq's send_array recipe",
        )
