"""What Debian's GNU Radio 3.10.5 sent, as `capture.py` kept it, and messages of that layout."""

import json
import struct
from pathlib import Path

import numpy as np

from streamgpu.wire.encodings.pmt_values import dump

CAPTURES = Path(__file__).with_name("captures.json")
RAMP = (np.arange(24) * (1 - 1j)).astype(np.complex64)
"""The samples of each captured stream."""


def captured(name):
    """Each message's parts."""
    return [list(map(bytes.fromhex, parts)) for parts in json.loads(CAPTURES.read_text())[name]]


def tagged(first, samples, *tags):
    """A tag is an index, a name and a value."""
    each = [struct.pack("<Q", at) + dump(name) + dump(v) + dump(False) for at, name, v in tags]
    return b"".join([struct.pack("<HBQQ", 0x5FF0, 1, first, len(tags)), *each, samples.tobytes()])
