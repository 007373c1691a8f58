"""Messages that are decoded together give what each would give alone."""

import json
from collections import defaultdict

import msgpack
import msgpack_numpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.wire import Decoder
from streamgpu.wire.joining.records import RecordJoiner

DUMPS = {"json": lambda value: json.dumps(value).encode(), "msgpack": msgpack.packb}
DECODER = Decoder(limits=MessageLimits(nesting=3, rows=6))
VALUES = [1, 2**64 - 1, 20.5, float("nan"), None, "a b", "é", True, [1, 2], [[[1]]], {"x": 1}]
ODD = [
    b"",
    b"\x82\xa1a\x01",
    b"\x81\xa1a",
    b'{"a": 1',
    b"\x81\xa1a\x01\x02",
    msgpack.packb({1: 2}),
    msgpack.packb({b"a": 2}),
    msgpack.packb([{"a": 1}, {"a": 2}]),
    msgpack_numpy.packb({"a": np.arange(2)}),
    msgpack_numpy.packb(np.arange(2)),
    msgpack_numpy.packb(np.arange(2, dtype="u1"), use_bin_type=False),
]
records = st.one_of(
    st.fixed_dictionaries({"a": st.integers(0, 300)}),
    st.dictionaries(st.sampled_from(["a", "b", "time"]), st.sampled_from(VALUES)),
)
topics = st.sampled_from([b"x", b"x", b"y", b"", b'{"dtype":"uint8","shape":[4]}', b"\x80\x04."])


def outcomes(contents):
    """By source, and with each rejection in its place among that source's rows."""
    by_source, rejections = defaultdict(list), []
    for content in contents:
        try:
            message = content if isinstance(content, Message) else DECODER.decode(content)
        except Rejected as error:
            rejections.append(str(error))
            continue
        for row in message.batch.to_rows():
            by_source[message.source].append(repr((message.records, sorted(row.items()))))
    return by_source, sorted(rejections)


@pytest.mark.parametrize("format", DUMPS)
@pytest.mark.parametrize("layout", ["body", "two parts", "one part"])
@given(st.lists(st.tuples(topics, st.one_of(records, records, st.sampled_from(ODD))), max_size=9))
def test_joining_changes_nothing(format, layout, others):
    messages = []
    for topic, body in (b"x", {"a": 0}), *others:
        body = body if type(body) is bytes else DUMPS[format](body)
        forms = {"body": [body], "two parts": [topic, body], "one part": [topic + b" " + body]}
        messages.append(forms[layout])
    parts = [part for message in messages for part in message]
    assert outcomes(RecordJoiner(DECODER).join(parts, len(messages[0]))) == outcomes(messages)


@pytest.mark.parametrize("dump", DUMPS.values(), ids=DUMPS)
def test_alike_records_become_one_message_for_each_source(dump):
    parts = [part for i in range(90) for part in (b"xyz"[i % 3 :][:1], dump({"a": i, "b": "c"}))]
    joined = list(RecordJoiner(Decoder()).join(parts, 2))
    assert [(each.source, each.batch.rows) for each in joined] == [(name, 30) for name in "xyz"]
    [whole] = RecordJoiner(Decoder()).join(parts[1::2], 1)
    assert whole.batch.to_rows() == [{"a": i, "b": "c"} for i in range(90)]
