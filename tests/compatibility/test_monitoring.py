"""What dashboards and probes read of a daemon. These lists may grow, and never shrink."""

import zmq
from prometheus_client.parser import text_string_to_metric_families

from tests.daemon.conftest import daemon, peer  # noqa: F401
from tests.daemon.rig import until
from tests.daemon.test_service import relay

LEDGER = "received created emitted filtered aggregated dropped rejected failed in_flight"
STATS = {
    "": f"{LEDGER} state crashes config_error pipelines",
    "pipelines test": f"{LEDGER} missed overflowed repeated reasons state device outputs"
    " streams sources stale recent checkpoint dead_letters reloads restarts bottleneck",
    "pipelines test outputs output0": f"{LEDGER} reasons",
    "pipelines test reasons rejected": "undecodable",
    "pipelines test recent 0": "time rows end reason source cause",
    "pipelines test stale 0": "input source silent",
    "pipelines test checkpoint": "saved failed time seconds error",
    "pipelines test dead_letters": "written skipped",
}
LABELS = {
    "up": "",
    "crashes_total": "",
    "config_error": "",
    "rows_total": "pipeline kind reason",
    "rows_in_flight": "pipeline",
    "output_rows_total": "pipeline output kind reason",
    "output_rows_in_flight": "pipeline output",
    "latency_seconds_bucket": "pipeline le",
    "batch_rows_bucket": "pipeline le",
    "stage_seconds_total": "pipeline stage name",
    "device_busy_seconds_total": "pipeline device",
    "device_memory_bytes": "pipeline device use",
    "waiting_bytes": "pipeline place",
    "streams": "pipeline",
    "stale_sources": "pipeline input",
    "reloads_total": "pipeline",
    "checkpoint_time_seconds": "pipeline",
    "checkpoint_failures_total": "pipeline",
}


async def test_routes_keys_and_labels(daemon, address, peer):  # noqa: F811
    source, sink = address(), address()
    config = relay(source, sink, state={"path": "state"}, dead_letters={"path": "dead.mcap"})
    config["inputs"][0]["stale_after"] = "50ms"
    served = await daemon(config).ready()
    sender, results = peer(zmq.PUSH, source), peer(zmq.PULL, sink)
    sender.send(b"\xc1")
    sender.send_json({"value": 1})
    assert results.recv_json()["value"] == 1
    await until(lambda: served.stats()["pipelines"]["test"]["stale"])

    assert [served.get(route)[0] for route in ("/", "/healthz", "/readyz")] == [200] * 3
    for path, keys in STATS.items():
        found = served.stats()
        for key in path.split():
            found = found[int(key) if key.isdigit() else key]
        assert found.keys() >= {*keys.split()}, path
    families = text_string_to_metric_families(served.get("/metrics")[1])
    labels = {sample.name: sample.labels.keys() for each in families for sample in each.samples}
    for name, kept in LABELS.items():
        assert labels[f"streamgpu_{name}"] == {*kept.split()}, name
    served.stop()
