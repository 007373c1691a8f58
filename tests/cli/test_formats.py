"""`tap` and `record` on other programs' senders."""

import json

import numpy as np
import pytest
import zmq

from streamgpu.wire.files.recording import read_recording
from tests.cli.conftest import ANY_PORT
from tests.wire.gnuradio import captured


@pytest.mark.parametrize(("pattern", "socket"), [(0, "pair"), (1, "rep")])
@pytest.mark.parametrize("command", ["tap", "record"])
def test_netgear_is_answered(start, tmp_path, command, pattern, socket):
    gears, file = pytest.importorskip("vidgear.gears"), tmp_path / "sent.mcap"
    place = [file] if command == "record" else []
    process = start(command, ANY_PORT, *place, "--bind", "--socket", socket, "--count", 2)
    port = process.expect("reading").split()[1].rpartition(":")[2]
    options = {"bidirectional_mode": True, "max_retries": 1, "request_timeout": 60}
    sender = gears.NetGear("127.0.0.1", port, "tcp", pattern, **options)
    try:
        for number in range(2):
            assert sender.send(np.zeros((8, 8, 3), np.uint8), number) is None
    finally:
        sender._NetGear__msg_context.destroy(linger=0)  # `close` would wait for a receiver
    lines = process.finish()[0].splitlines() or [each.parts[0] for each in read_recording(file)]
    assert [json.loads(line)["message"] for line in lines] == [0, 1]


def test_tap_shows_gnu_radios_tags(start):
    process = start("tap", ANY_PORT, "--bind", "--dtype", "complex64", "--count", 5)
    with zmq.Context() as context, context.socket(zmq.PUSH) as push:
        push.connect(process.expect("reading").split()[1])
        for parts in captured("push"):
            push.send_multipart(parts)
        rows = list(map(json.loads, process.finish()[0].splitlines()))
    tuned = {row["offset"]: row["rx_freq"] for row in rows if row.get("rx_freq")}
    assert tuned == {0: 100e6, 11: 101e6}
    assert "not supported" in start("tap", ANY_PORT, "--bind", "--dtype", "complex32").failure()
