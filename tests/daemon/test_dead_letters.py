"""Rejected messages, as MCAP's own reader finds them."""

import msgpack
import zmq
from mcap.reader import make_reader

from streamgpu.wire import Decoder
from tests.daemon.rig import Rows, running, until


def letters(path):
    with path.open("rb") as file:
        return [msgpack.unpackb(message.data) for *_, message in make_reader(file).iter_messages()]


async def reject(messages, settings, address, peer):
    at = address()
    config = {"inputs": [{"socket": "pull", "bind": at}], "steps": [{"filter": "value > 0"}]}
    async with running(**config, outputs=[Rows().output], dead_letters=settings) as engine:
        sender = peer(zmq.PUSH, at)
        for parts in messages:
            sender.send_multipart(parts)
        await until(lambda: engine.stats()["rejected"] == len(messages))
    return engine.stats()


async def test_a_message_is_kept_whole_and_a_record_alone(address, peer, tmp_path):
    messages = [b"door", b"\xc1junk"], [b"oven", b'[{"value": 1}, {"value": "warm", "unit": "C"}]']
    stats = await reject(messages, {"path": tmp_path / "dead.mcap"}, address, peer)
    whole, record = letters(tmp_path / "dead.mcap")
    assert (whole["parts"], whole["reason"]) == (messages[0], "undecodable")
    assert (record["source"], record["rows"]) == ("oven", 1) and "'warm'" in record["cause"]
    assert Decoder().decode(record["parts"]).batch.to_rows() == [{"value": "warm", "unit": "C"}]
    assert stats["dead_letters"] == {"written": 2, "skipped": 0}
    assert [loss["cause"] for loss in stats["recent"]] == [record["cause"], whole["cause"]]


async def test_two_files_keep_the_latest_within_the_size(address, peer, tmp_path):
    messages = [[b"\xc1%d" % n + bytes(1000)] for n in range(200)] + [[b"\xc1" + bytes(1 << 16)]]
    await reject(messages, {"path": tmp_path / "dead.mcap", "size": "64KiB"}, address, peer)
    files = tmp_path / "dead.1.mcap", tmp_path / "dead.mcap"
    *kept, too_large = (letter["parts"] for file in files for letter in letters(file))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1 << 16
    assert len(kept) > 20 and kept == messages[-1 - len(kept) : -1] and too_large == []


async def test_a_file_that_cannot_be_written_costs_only_the_letters(
    address, peer, tmp_path, caplog
):
    (tmp_path / "dead.mcap").touch()
    (tmp_path / "dead.1.mcap" / "in the way").mkdir(parents=True)
    stats = await reject([[b"\xc1"]], {"path": tmp_path / "dead.mcap"}, address, peer)
    assert stats["dead_letters"] == {"written": 0, "skipped": 1} and "can't write" in caplog.text
