"""Webhooks, against the standard library's server."""

import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import zmq

from tests.connectors.rig import connector, ledger
from tests.connectors.servers import PASSWORD
from tests.daemon.conftest import peer  # noqa: F401
from tests.daemon.rig import PATIENCE, running, until


class Handler(BaseHTTPRequestHandler):
    """Answers with the server's `statuses`, and then with 200. For None it hangs."""

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.posts.append((self.path, self.headers, json.loads(body)))
        if not (status := server.statuses.pop(0) if server.statuses else 200):
            server.closing.wait(PATIENCE)
            return
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()


@pytest.fixture
def server(keep):
    made = keep(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    made.posts, made.statuses, made.closing = [], [], threading.Event()
    made.url = f"http://127.0.0.1:{made.server_port}/hooks/{PASSWORD}"
    threading.Thread(target=made.serve_forever, args=[0.01]).start()
    yield made
    made.closing.set()
    made.shutdown()


async def test_a_row_is_posted_as_the_format_json_has_it(server, address, peer):  # noqa: F811
    frame, send = np.zeros((20, 30), np.uint8), ["blobs", "encode", "line", "note", "turn"]
    frame[2:5, 3:9] = 255
    steps = ["blobs", {"encode": {"column": "data"}}, {"expr": "line = data[3, ::2] / 7"}]
    steps += [{"expr": "turn = line * 1j"}]
    socket = {"socket": "push", "bind": (at := address()), "format": "json", "send": send}
    hook = connector("webhook", {"send": send}, url=server.url, headers={"X-Token": PASSWORD})
    async with running(steps=steps, outputs=[hook, socket]) as engine:
        await engine.process(frame, stream="door", note={"a": [None, float("nan")]})
        expected = peer(zmq.PULL, at).recv_json()
    [(path, headers, row)] = server.posts
    assert row == expected and row["blobs"][0]["area"] == 18
    assert (path, headers["X-Token"]) == (f"/hooks/{PASSWORD}", PASSWORD)
    assert headers["Content-Type"] == "application/json"


async def test_a_server_that_stays_down_is_logged_before_a_row_is_given_up(server, caplog):
    server.statuses = [503, 200, 503, 503, 503]
    async with running(outputs=[connector("webhook", url=server.url)]) as engine:
        await engine.process([{"value": 0}, {"value": 1}])
        await until(lambda: ledger(engine)["emitted"] == 2)
    at = f"http://127.0.0.1:{server.server_port}"
    assert caplog.messages == [f"{at}: it answered with status 503; trying again"]


async def test_faults_are_tried_again_and_refusals_are_not(server, caplog):
    server.statuses = [503, 429, 200, 400, 302, 500, 500, 500]
    async with running(outputs=[connector("webhook", url=server.url, retries=2)]) as engine:
        await engine.process([{"value": value} for value in range(5)])
    assert [row["value"] for _, _, row in server.posts] == [0, 0, 0, 1, 2, 3, 3, 3, 4]
    assert (ledger(engine)["emitted"], ledger(engine)["reasons"]) == (2, {"failed": {"peer": 3}})
    assert "it answered with status 500 (try 3)" in caplog.text
    assert PASSWORD not in caplog.text + str(engine.stats())


async def test_a_server_that_hangs_is_timed_out(server):
    server.statuses = [None]
    async with running(outputs=[connector("webhook", url=server.url, timeout=1)]) as engine:
        await engine.process({"value": 1})
    assert len(server.posts) >= 2 and ledger(engine)["emitted"] == 1


async def test_the_drain_waits_for_no_server_for_ever(server, caplog):
    server.statuses = [None]
    async with running(outputs=[connector("webhook", url=server.url)], drain_timeout=2) as engine:
        await engine.process({"value": 1})
        await until(lambda: server.posts)
    assert ledger(engine)["reasons"] == {"dropped": {"shutdown": 1}}
    assert len(caplog.records) == 1


async def test_https_needs_a_certificate_that_is_trusted(keep, certificate, caplog):
    server = keep(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    server.posts, server.statuses = [], []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    for ca, emitted in (None, 0), (certificate[0], 1):
        threading.Thread(target=server.handle_request, daemon=True).start()
        hook = connector("webhook", url=f"https://127.0.0.1:{server.server_port}", retries=0, ca=ca)
        async with running(outputs=[hook]) as engine:
            await engine.process({"value": 1})
        assert ledger(engine)["emitted"] == len(server.posts) == emitted
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text
