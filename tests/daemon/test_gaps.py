"""`gap` marks the row that follows a loss, in the source that lost it, however rows are batched."""

import cv2
import pytest
import zmq

import streamgpu as sg
from tests.daemon.rig import Rows, frame, recipe, running

JPEG = cv2.imencode(".jpg", frame(9, (16, 16)))[1].tobytes()
PNG = cv2.imencode(".png", frame(9, (16, 16)))[1].tobytes()
SHORT = recipe(frame(0), msg="door")[0], b"short"


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ([b"door", JPEG], [b"door", JPEG[:-40]]),
        (recipe(frame(0), msg="door"), SHORT),
        ([b"door", PNG], [b"door", PNG[:45] + bytes(8) + PNG[53:]]),
    ],
    ids=["a topic", "imagezmq", "found when it is decoded"],
)
async def test_the_row_after_a_bad_message(address, peer, caplog, device, good, bad):
    at, rows = address(), Rows()
    inputs = [{"socket": "pull", "bind": at}]
    async with running(device=device, inputs=inputs, outputs=[rows.output]):
        sender = peer(zmq.PUSH, at)
        for parts in good, good, bad, good, good:
            sender.send_multipart(parts)
        await rows.reach(4)
    assert rows.of("gap") == [False, False, True, False]
    assert "rejected 1 row from 'door'" in caplog.text


def test_the_row_after_one_whose_stream_was_refused():
    with sg.Pipeline(limits={"streams": 1}).open(device="cpu") as run:
        found = [run([{"stream": name} for name in names]) for names in ("aaba", "ab", "aa")]
    assert [[row["gap"] for row in rows] for rows in found] == [[0, 0, 1], [0], [1, 0]]


def test_a_bad_last_row_leaves_the_rows_before_it_alone():
    messages = [(0, 1), (1, 1), (2, "broken")], [(3, 1), (4, 1)]
    with sg.Pipeline(steps=[{"filter": "x > 0"}]).open(device="cpu") as run:
        found = [run([{"seq": seq, "x": x} for seq, x in rows]) for rows in messages]
    assert [[row["gap"] for row in rows] for rows in found] == [[0, 0], [1, 0]]
