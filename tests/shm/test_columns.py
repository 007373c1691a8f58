"""Columns lie in the ring, aligned, and reach the receiver without a copy there."""

import os
import tracemalloc

import numpy as np
import pytest

from streamgpu.client import AsyncPublisher, Publisher, Subscriber
from streamgpu.transport.shm.reader import Reader
from streamgpu.wire import Decoder

ROWS = 1_000_001  # so that float32 leaves the next column unaligned, unless there is a gap
TYPES = {"value": np.float32, "sensor": np.int64, "time": "datetime64[ns]"}


@pytest.fixture
def ends(request):
    address = f"shm://columns-{os.getpid()}-{abs(hash(request.node.name))}"
    reader = Reader([(address, True)], pytest.fail)
    with Publisher(address, timeout=10) as publisher:
        yield publisher, reader
    reader.close()


def arrived(reader):
    """Each column's values, and the place in the ring where each lies."""
    while not (incoming := reader.receive()):
        reader.tend()
    ring = np.frombuffer(incoming[0][-1].obj, np.uint8)
    columns = {name: c.values for name, c in Decoder().decode(incoming[0]).batch.columns.items()}
    for values in columns.values():
        assert np.shares_memory(values, ring) and values.ctypes.data % 16 == 0
    assert len(ring) > 4 * sum(values.nbytes for values in columns.values()) - 1
    return columns


def test_columns_are_copied_only_into_the_ring(ends):
    publisher, reader = ends
    sent = {name: (np.arange(ROWS) * 3).astype(dtype) for name, dtype in TYPES.items()}
    tracemalloc.start()
    try:
        publisher.send_columns(sent)
        columns = arrived(reader)
        assert tracemalloc.get_traced_memory()[1] < ROWS // 2
    finally:
        tracemalloc.stop()
    for name, values in sent.items():
        np.testing.assert_array_equal(columns[name], values, strict=True)


def test_columns_that_are_filled_in_place_are_never_copied(ends):
    publisher, reader = ends
    with publisher.columns(ROWS, TYPES) as columns:
        aliases = {name: array[:] for name, array in columns.items()}
        for array in columns.values():
            array[:] = np.arange(ROWS)
    assert not any(array.flags.writeable for array in columns.values())
    for name, values in arrived(reader).items():
        np.testing.assert_array_equal(values, np.arange(ROWS).astype(TYPES[name]), strict=True)
        aliases[name][-1] = 7  # which only the same memory shows
        assert values[-1].astype(int) == 7


@pytest.mark.parametrize("address", ["shm://", "tcp://127.0.0.1:*"])
@pytest.mark.parametrize("rows", [3, 5000])
async def test_columns_of_any_size_and_order_on_any_address(address, rows):
    address += f"columns-{os.getpid()}-{rows}" if address == "shm://" else ""
    types = {"on": bool, "big": ">i4", "xyz": (np.float32, 3)}
    with Subscriber(address, socket="pull", bind=True) as subscriber:
        async with AsyncPublisher(subscriber.address, timeout=10) as publisher:
            with pytest.raises(TypeError, match="'name' must be of numbers"):
                await publisher.columns(rows, {"name": str}).__aenter__()
            async with publisher.columns(rows, types) as columns:
                columns["on"][:], columns["big"][:], columns["xyz"][:] = (
                    True,
                    range(rows),
                    (1, 2, 3),
                )
            got = [subscriber.receive(10) for _ in range(rows)]
    expected = [(True, i, [1, 2, 3]) for i in range(rows)]
    assert [(row["on"], row["big"], row["xyz"].tolist()) for row in got] == expected
