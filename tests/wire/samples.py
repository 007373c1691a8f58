"""Messages and checks that the wire tests share."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.model.schema import TIME
from streamgpu.wire import Decoder
from streamgpu.wire.formats import READERS

INPUT_FORMATS = ("auto", *READERS)
NOON = 1_700_000_000_250_000_000
PICTURE = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)


def header(**keys):
    return json.dumps(keys).encode()


def image_file(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def only_row(parts, format="auto"):
    [row] = Decoder(format).decode(parts).batch.to_rows()
    return row


def rejection(parts, format="auto", /, **limits):
    with pytest.raises(Rejected) as caught:
        Decoder(format, MessageLimits(**limits)).decode(parts)
    assert caught.value.__cause__ is None, "only the decoder's last resort caught this"
    return f"{caught.value.reason}: {caught.value}"


def result(rows=2, **columns):
    roles = {
        "stream": Column.host(["door", 7, "yard"][:rows]),
        "seq": Column(np.arange(rows)),
        "time": Column(np.full(rows, NOON).view(TIME)),
    }
    return Message(Batch(rows, roles | columns), source="site", epoch=3, index=10)


def boxes(capacity=4):
    values = np.zeros((2, capacity), np.dtype([("x", "u1"), ("cx", "f8")], align=True))
    values[0, :3] = [(1, 1.5), (2, np.nan), (99, 99)]
    return Column(values, length=np.array([2, 0], np.int32))
