"""Sources that fall silent, or never come."""

import asyncio
import select
import socket
import threading
from contextlib import suppress

import pytest
import zmq

from tests.daemon.rig import Gate, Rows, frame, recipe, repeating, running, step, until


class Relay(threading.Thread):
    """Forwards TCP. After `freeze`, the connections that it has stay open, and carry nothing."""

    def __init__(self, to):
        super().__init__(daemon=True)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = "tcp://{}:{}".format(*self._listener.getsockname())
        self._to, self._partners, self._all = to[6:].split(":"), {}, []
        self._is_stopped = False

    def freeze(self):
        self._partners = {}

    def run(self):
        while not self._is_stopped:
            partners = self._partners
            for link in select.select([self._listener, *partners], [], [], 0.01)[0]:
                if link is self._listener:
                    self._all += (pair := [link.accept()[0], socket.create_connection(self._to)])
                    self._partners |= dict([pair, pair[::-1]])
                    continue
                with suppress(OSError):
                    partners[link].sendall(link.recv(1 << 16))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._is_stopped = True
        self.join()
        for link in self._listener, *self._all:
            link.close()


def stale(engine):
    return {each["source"]: each["silent"] for each in engine.stats()["stale"]}


@pytest.mark.parametrize(("kind", "theirs"), [("sub", zmq.PUB), ("pull", zmq.PUSH)])
async def test_a_link_that_dies_without_a_word_shows_and_recovers(
    kind, theirs, address, peer, keep, caplog
):
    def send(_):
        with suppress(zmq.Again):
            camera.send_multipart([b"door", b'{"value": 1}'], zmq.NOBLOCK)

    at, rows = address(), Rows()
    camera, relay = peer(theirs, at, bind=True), keep(Relay(at))
    inputs = [{"socket": kind, "connect": relay.address, "stale_after": "300ms"}]
    async with running(inputs=inputs, outputs=[rows.output]) as engine:
        with repeating(send, 0.01):
            await rows.reach(10)
            relay.freeze()
            assert await until(lambda: stale(engine).get("door")) >= 0.3
            await rows.reach(len(rows) + 10)
            await until(lambda: not stale(engine))
    assert f"{relay.address} has fallen silent; connecting to it anew" in caplog.text


async def test_listed_sources_that_never_came_show_and_silent_ones_expire(address, peer):
    at, absent, rows = address(), address(), Rows()
    publisher = peer(zmq.XPUB, at, bind=True)
    source = {"socket": "sub", "connect": [at, absent], "topics": ["door", "yard", "x*"]}
    config = {"inputs": [source | {"stale_after": "100ms"}], "limits": {"idle": "1s"}}
    async with running(**config, outputs=[rows.output]) as engine:
        with repeating(lambda _: publisher.send_multipart([b"x1", b"{}"]), 0.01):
            await until(lambda: stale(engine) == {absent: None, "door": None, "yard": None})
        await until(lambda: "x1" in stale(engine))
        await until(lambda: "x1" not in stale(engine))
        assert engine.stats()["sources"] == 0


async def test_a_source_that_is_held_up_is_not_silent(address, peer, caplog):
    at, gate, rows = address(), Gate(), Rows()
    camera = peer(zmq.PUSH, at, bind=True)
    inputs = [{"socket": "pull", "connect": at, "stale_after": "300ms"}]
    config = {"inputs": inputs, "steps": [step(gate)], "limits": {"memory": "4MiB"}}
    async with running(**config, outputs=[rows.output]) as engine:
        for number in range(60):
            camera.send_multipart(recipe(frame(number, (200, 200))))
        await asyncio.sleep(0.8)
        assert not stale(engine) and "silent" not in caplog.text
        gate.set()
        await rows.reach(60)
