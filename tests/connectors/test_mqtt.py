"""MQTT in and out, against mosquitto and its own clients."""

import asyncio
import json
import signal
import subprocess

import numpy as np
import pytest

import streamgpu as sg
from tests.connectors.rig import connector, ledger
from tests.connectors.servers import PASSWORD, program
from tests.daemon.rig import PATIENCE, Gate, Rows, running, until

either_version = pytest.mark.parametrize("version", [5, "3.1.1"])


async def subscribed(broker, times=1):
    await until(lambda: broker.count("Sending SUBACK") >= times)


@either_version
async def test_topics_are_streams_and_a_bad_payload_costs_only_itself(mosquitto, version):
    broker, rows = mosquitto(), Rows()
    source = connector("mqtt_in", url=broker.url, topics=["lab/+/t", "door/#"], version=version)
    async with running(inputs=[source], outputs=[rows.output]) as engine:
        await subscribed(broker)
        broker.publish("lab/1/other", 0)
        broker.publish("lab/1/t", '{"value": 1, "time": 1.8e9}', '{"value"', b"\xff", 2.5)
        broker.publish("lab/2/t", '[{"value": 3}, {"value": 4}]', '{"value": NaN}', "[5, 6]")
        broker.publish("door/front/left", "OPEN", "true")
        await rows.reach(8)
    assert rows.of("value", "lab/1/t") == [1, 2.5] and rows[0]["time"] == 18 * 10**17
    np.testing.assert_equal(rows.of("value", "lab/2/t"), [3, 4, np.nan, [5, 6]])
    assert rows.of("value", "door/front/left") == ["OPEN", True]
    assert engine.stats()["reasons"] == {"rejected": {"undecodable": 2}}


async def test_aliases_reach_into_payloads(mosquitto):
    broker, rows = mosquitto(), Rows()
    source = connector("mqtt_in", url=broker.url, topics="lab/#")
    source["records"] = {"aliases": {"celsius": "probe.temp-c"}}
    async with running(inputs=[source], steps=[{"filter": "celsius > 1"}], outputs=[rows.output]):
        await subscribed(broker)
        broker.publish("lab/1", '{"probe": {"temp-c": 1}}', 5, '{"probe": {"temp-c": 2}}')
        await rows.reach(1)
    assert rows.of("celsius", "lab/1") == [2]


async def test_an_input_subscribes_again_after_the_broker_was_killed(mosquitto, caplog):
    broker, rows = mosquitto(), Rows()
    source = connector("mqtt_in", url=broker.url, topics="a")
    async with running(inputs=[source], outputs=[rows.output]) as engine:
        await subscribed(broker)
        broker.kill()
        await until(lambda: f"can't connect to {broker.url}: Connection refused" in caplog.text)
        broker.start()
        await subscribed(broker, 2)
        broker.publish("a", 1)
        await rows.reach(1)
    assert engine.stats()["restarts"]["input0"] and "Traceback" not in caplog.text


@either_version
async def test_a_session_gets_each_message_once_across_drains(mosquitto, version):
    broker, rows, total = mosquitto(), Rows(), 6000
    source = connector("mqtt_in", url=broker.url, topics="a", session="s", version=version)
    async with running(inputs=[source]):
        await subscribed(broker)
    broker.publish("a", *range(total))
    for count in 1, total // 2, total:
        async with running(inputs=[source], outputs=[rows.output]):
            await rows.reach(count)
    assert rows.of("value") == list(range(total))


async def test_a_stalled_pipeline_leaves_messages_with_the_broker_and_stays_connected(mosquitto):
    broker, gate, values = mosquitto(), Gate(), []
    source = connector("mqtt_in", url=broker.url, topics="a", timeout=1.7)
    output = {"python": lambda row: gate.wait(3 * PATIENCE) and values.append(row["value"])}
    async with running(inputs=[source], outputs=[output], limits={"memory": "1MiB"}) as engine:
        await subscribed(broker)
        broker.publish("a", *(json.dumps({"value": n, "pad": "x" * 4000}) for n in range(3000)))
        for pings in 2, 4:  # which take longer than the broker waits for a sign of life
            await until(lambda pings=pings: broker.count("Received PINGREQ") >= pings)
        assert engine.stats()["received"] < 1500
        gate.set()
        await until(lambda: len(values) == 3000)
    assert values == list(range(3000))


@either_version
@pytest.mark.parametrize("qos", [0, 1])
async def test_rows_are_published_in_order_under_safe_topics(mosquitto, version, qos):
    broker = mosquitto("allow_anonymous true", "queue_qos0_messages true")
    broker.subscribe()
    output = connector(
        "mqtt_out", url=broker.url, topic="{site}/{stream}", qos=qos, version=version
    )
    async with running(outputs=[output]) as engine:
        await engine.process([{"value": n, "site": "lab"} for n in range(1500)], stream="a/b")
        await engine.process({"site": "$SYS"}, stream="+#\0ü")
        await engine.process({"value": 0})
    *plain, (odd, _) = broker.read(1501)
    assert [(topic, row["value"]) for topic, row in plain] == [("lab/a/b", n) for n in range(1500)]
    assert odd == "%24SYS/%2B%23%00ü"
    assert (ledger(engine)["emitted"], ledger(engine)["rejected"]) == (1501, 1)


async def test_no_row_is_emitted_while_the_broker_hangs_or_is_dead(mosquitto, caplog):
    broker = mosquitto()
    broker.subscribe()
    broker.kill(signal.SIGTERM)  # which saves that subscription
    broker.start()
    async with running(outputs=[connector("mqtt_out", url=broker.url, timeout=3)]) as engine:
        await engine.process({"value": -1})
        await until(lambda: ledger(engine)["emitted"])
        broker.process.send_signal(signal.SIGSTOP)
        await engine.process([{"value": value} for value in range(50)])
        await until(lambda: "didn't answer within 3 s" in caplog.text)
        broker.kill()
        await until(lambda: "Connection refused" in caplog.text)
        assert (ledger(engine)["emitted"], ledger(engine)["in_flight"]) == (1, 50)
        broker.start()
    assert ledger(engine)["emitted"] == 51
    assert [row["value"] for _, row in broker.read(50)] == list(range(50))


async def test_what_the_broker_refuses_is_not_emitted(mosquitto, tmp_path, caplog):
    (rights := tmp_path / "rights").write_text("topic readwrite open/#\n")
    broker = mosquitto("allow_anonymous true", f"acl_file {rights}", "max_packet_size 1000")
    async with running(outputs=[connector("mqtt_out", url=broker.url)]) as engine:
        for stream, size in ("open/a", 1), ("closed", 1), ("open/b", 1000), ("open/c", 1):
            await engine.process({"text": "x" * size}, stream=stream)
    assert ledger(engine)["emitted"] == 2
    assert ledger(engine)["reasons"] == {"failed": {"callback": 1, "peer": 1}}
    assert "Not authorized" in caplog.text and "the broker takes 1000" in caplog.text


async def test_tls_with_a_certificate_and_a_password(mosquitto, certificate, tmp_path, caplog):
    (public, key), users, rows = certificate, tmp_path / "users", Rows()
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", users, "me", PASSWORD], check=True)
    lines = f"cafile {public}", f"certfile {public}", f"keyfile {key}", "require_certificate true"
    broker = mosquitto(*lines, f"password_file {users}")
    at = f"127.0.0.1:{broker.port}"
    files = {"ca": public, "certificate": public, "private_key": key}
    ends = {
        "inputs": [connector("mqtt_in", url=f"mqtts://me:{PASSWORD}@{at}", topics="#", **files)],
        "outputs": [rows.output],
    }
    good = {"url": f"mqtts://{at}", "username": "me", "password": PASSWORD, **files}
    async with running(**ends):
        await subscribed(broker)
        async with running(outputs=[connector("mqtt_out", **good)]) as engine:
            await engine.process([{"text": "x" * 100_000}] * 30, stream="a")
        await rows.reach(30)
    assert rows.of("text", "a") == ["x" * 100_000] * 30
    for wrong, said in ({"password": "wrong-1"}, "Not authorized"), ({"ca": None}, "VERIFY_FAILED"):
        async with running(outputs=[connector("mqtt_out", **good | wrong)]):
            await until(lambda said=said: said in caplog.text)
    assert PASSWORD not in caplog.text and "wrong-1" not in caplog.text


async def test_a_message_past_a_limit_takes_no_neighbour_with_it(mosquitto, caplog):
    broker, rows = mosquitto(), Rows()
    source = connector("mqtt_in", url=broker.url, topics="a", session="s", message_size="10kB")
    async with running(inputs=[source]):
        await subscribed(broker)
    deep, large, long = "[" * 900 + "]" * 900, "x" * 10_001, json.dumps([{"value": -1}] * 11)
    deepest = "[" * 32 + "]" * 32
    broker.publish("a", 0, deep, 1, large, 2, long, 3, f"[{deepest}]", deepest)
    async with running(inputs=[source], outputs=[rows.output], limits={"rows": 10}) as engine:
        await rows.reach(5)
    assert rows.of("value") == [0, 1, 2, 3, json.loads(deepest)]
    assert engine.stats()["reasons"] == {"rejected": {"limit": 4}}
    assert "nested over 32 deep" in caplog.text


async def test_an_empty_payload_and_infinity_are_values(mosquitto):
    broker, rows = mosquitto(), Rows()
    source = connector("mqtt_in", url=broker.url, topics="a")
    async with running(inputs=[source], outputs=[rows.output]):
        await subscribed(broker)
        broker.publish("a", " ", "-Infinity", "Infinity pool")
        await rows.reach(3)
    assert rows.of("value") == ["", -np.inf, "Infinity pool"]


async def test_what_a_broker_sent_before_it_left_is_handed_on(mosquitto):
    from streamgpu.connectors import mqtt_in

    broker, values = mosquitto(), []
    source = mqtt_in(broker.url, ["a"], qos=0)
    next(source)
    broker.publish("a", *range(100))
    await until(lambda: broker.count("Sending PUBLISH") == 100)
    broker.kill(signal.SIGTERM)
    with pytest.raises(sg.Error, match="has closed the connection"):
        for _, records in filter(None, source):
            values += [record["value"] for record in records]
    assert values == list(range(100))


async def test_an_input_notices_a_broker_that_hangs(mosquitto, caplog):
    broker, rows = mosquitto(), Rows()
    source = connector("mqtt_in", url=broker.url, topics="a", timeout=1.7)
    async with running(inputs=[source], outputs=[rows.output]):
        await subscribed(broker)
        broker.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(5)  # it pings after so long, and then waits as long again
        await until(lambda: "has closed the connection" in caplog.text)
        broker.process.send_signal(signal.SIGCONT)
        await subscribed(broker, 2)
        broker.publish("a", 1)
        await rows.reach(1)
