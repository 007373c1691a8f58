import base64

import cv2
import numpy as np
import pytest

from streamgpu.model.batch import Column
from streamgpu.wire import Decoder, encode
from streamgpu.wire.joining.images import ImageJoiner
from tests.wire.samples import PICTURE, header, rejection, result

FILE = cv2.imencode(".jpg", PICTURE)[1].tobytes()
TEXT = base64.b64encode(FILE)


@pytest.mark.parametrize("format", ["auto", "base64"])
@pytest.mark.parametrize(
    ("parts", "source"),
    [
        ([TEXT], None),
        ([b"cam", TEXT], "cam"),
        ([b"cam " + TEXT], "cam"),
        ([base64.encodebytes(FILE)], None),
        ([b"data:image/jpeg;base64," + TEXT], None),
    ],
    ids=["bare", "topic", "topic and space", "lines", "data URL"],
)
def test_the_file_stays_compressed_for_the_gpu(parts, source, format):
    message = Decoder(format, lazy=True).decode(list(map(memoryview, parts)))
    assert (message.source, message.batch.columns) == (source, {})
    assert (message.image.content, message.image.is_plain) == (FILE, True)
    expected = cv2.imdecode(np.frombuffer(FILE, np.uint8), cv2.IMREAD_COLOR)
    np.testing.assert_array_equal(message.image.pixels(), expected)


def test_damage_and_limits_are_found_before_any_pixel_is_decoded(monkeypatch):
    monkeypatch.setattr(cv2, "imdecode", None)
    assert "base64 text is truncated" in rejection([TEXT[:801]])
    assert "JPEG image is truncated" in rejection([TEXT[:1000]])
    assert "limits.pixels" in rejection([TEXT], pixels=24 * 32 - 1)
    assert "limits.message_size" in rejection([TEXT], message_size=len(TEXT) - 1)
    assert "the header has the keys" in rejection([header(camera=1), TEXT])


def test_waiting_files_are_admitted_as_one():
    [joined] = ImageJoiner(Decoder(lazy=True)).join([[memoryview(TEXT)]] * 3)
    assert [file.content for file in joined.batch.columns["data"].values] == [FILE] * 3


def test_it_is_written_as_one_part():
    message = result(2, jpeg=Column.host([FILE] * 2))
    assert list(encode("base64", message, topic=True)) == [(1, [TEXT])] * 2
