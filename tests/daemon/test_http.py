"""Who may read over HTTP, and the metrics as Prometheus's own parser sees them."""

import base64
import socket

import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families

from streamgpu.service.access import Access
from streamgpu.service.metrics import METRICS
from tests.daemon.rig import until
from tests.daemon.test_service import relay

GUARDED = "/", "/stats", "/metrics", "/page/live.json", "/page/main.js", "/page/picture.jpg"


async def test_a_token_and_the_host_guard_all_but_health(daemon, address, tmp_path):
    (token := tmp_path / "token").write_text("sésame\n")
    flags = "--token-file", token, "--http-name", "Gpu.Example"
    served = await daemon(relay(address(), address()), flags=flags).ready()
    basic = "Basic " + base64.b64encode("anyone:sésame".encode()).decode()
    assert {served.get(route)[0] for route in GUARDED} == {401}
    for wrong in "Bearer sesame", "Bearer ", "Basic !", "Bearer \xff":
        assert served.get("/stats", Authorization=wrong)[0] == 401
    assert served.get("/stats", Authorization="Bearer sésame".encode())[0] == 200
    assert served.get("/", Authorization=basic, Host="gpu.example:80")[0] == 200
    assert {served.get(r, Authorization=basic, Host="evil.example")[0] for r in GUARDED} == {421}
    assert {served.get(route, Host="evil.example")[0] for route in ("/healthz", "/readyz")} == {200}
    assert served.get("/stats", "POST", Authorization=basic)[0] == 405
    assert served.get("/page/../http.py", Authorization=basic)[0] == 404
    with socket.create_connection(served.http.split(":")) as stranger:
        stranger.sendall(b"\xff\x00not http\r\n\r\n")
        stranger.recv(100)
    served.stop()


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("127.0.0.1:80", None),
        ("[::1]:80", None),
        ("LOCALHOST", None),
        ("localhost.evil.example", 421),
        ("127.0.0.1.evil.example", 421),
        ("[", 421),
        ("", 421),
    ],
)
def test_hosts(host, status):
    access = Access("127.0.0.1:0", "", ())
    access.listener.close()
    assert (access.refusal(host, "") or [None])[0] == status


def test_off_loopback_there_is_nothing_but_health_without_a_token(caplog):
    access = Access("0.0.0.0:0", "", ())
    access.listener.close()
    assert access.refusal("127.0.0.1", "Bearer ")[0] == 403
    assert "serves only health checks" in caplog.text


async def test_metrics_follow_the_ledger_and_take_no_label_from_the_wire(
    device, daemon, address, peer
):
    source, sink = address(), address()
    steps = [{"filter": "value > 0"}, {"ewma": {"column": "value", "alpha": 0.5}}]
    config = relay(source, sink, steps=steps, device=device, state={"path": "state"})
    served, sender = await daemon(config).ready(), peer(zmq.PUSH, source)
    results = peer(zmq.PULL, sink)
    for value in b"1", b"2", b"-1", b'"warm"':
        sender.send_multipart([b'from"the}wire', b'{"value": %s}' % value])
    results.recv(), results.recv()
    await until(lambda: (stats := served.stats())["received"] == 4 and not stats["in_flight"])
    await until(lambda: 'latency_seconds_count{pipeline="test"} 3' in served.get("/metrics")[1])
    text = served.get("/metrics")[1]
    families = {family.name: family.samples for family in text_string_to_metric_families(text)}
    rows = {
        (s.labels["kind"], s.labels["reason"]): s.value
        for s in families["streamgpu_rows"]
        if s.value
    }
    assert rows == {
        ("received", ""): 4,
        ("emitted", ""): 2,
        ("filtered", "filter"): 1,
        ("rejected", "field"): 1,
    }
    assert all(families[f"streamgpu_{name}"] for name in METRICS) and "wire" not in text
    *_, largest, count, total = families["streamgpu_batch_rows"]
    assert (largest.labels["le"], largest.value, total.value) == ("+Inf", count.value, 3)
    state = families["streamgpu_device_memory_bytes"][0]
    assert state.value > 0 and state.labels["device"].startswith(device)
    assert families["process_resident_memory_bytes"][0].value == pytest.approx(
        served.worker.memory_info().rss, rel=0.2
    )
