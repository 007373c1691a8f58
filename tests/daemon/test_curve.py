"""CURVE, against the client and against plain pyzmq with its own certificate reader."""

import pytest
import zmq
import zmq.auth

import streamgpu as sg
from streamgpu.client import Curve, Publisher, Subscriber
from streamgpu.transport.keys import write_key_pair
from tests.daemon.rig import PATIENCE, Rows, running, until


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "friends").mkdir()
    write_key_pair(tmp_path / "daemon")
    zmq.auth.create_certificates(tmp_path / "friends", "camera")
    write_key_pair(tmp_path / "stranger")
    return tmp_path


def guarded(keys, **changes):
    return {"secret": keys / "daemon.key_secret", "allow": keys / "friends", **changes}


def client(keys, name="friends/camera"):
    return Curve(keys / f"{name}.key_secret", server=keys / "daemon.key")


def plain(keys, name):
    public, secret = zmq.auth.load_certificate(keys / f"{name}.key_secret")
    server = zmq.auth.load_certificate(keys / "daemon.key")[0]
    return {"curve_secretkey": secret, "curve_publickey": public, "curve_serverkey": server}


@pytest.mark.parametrize("how", ["bind", "connect"])
async def test_only_listed_keys_send_and_receive(how, keys, address, peer, keep, caplog):
    sources, sinks = ([address() for _ in range(3)] for _ in range(2))
    if how == "bind":
        sources, sinks = sources[:1] * 3, sinks[:1] * 3
    inputs = [{"socket": "pull", how: sorted({*sources}), "curve": guarded(keys)}]
    outputs = [{"socket": "push", how: sorted({*sinks}), "curve": guarded(keys)}]
    async with running(inputs=inputs, outputs=outputs) as engine:
        bind, spies = how == "connect", []
        for place, options in enumerate([plain(keys, "stranger"), {}], 1):
            if (intruder := peer(zmq.PUSH, sources[place], bind=bind, **options)).poll(
                50, zmq.POLLOUT
            ):
                intruder.send_json({"value": -1})
            spies.append(peer(zmq.PULL, sinks[place], bind=bind, **options))
        await until(lambda: "isn't in `allow`" in caplog.text)
        results = keep(Subscriber(sinks[0], socket="pull", bind=bind, curve=client(keys)))
        friend = peer(zmq.PUSH, sources[0], bind=bind, **plain(keys, "friends/camera"))
        for value in range(6):
            friend.send_json({"value": value})
        assert [results.receive(PATIENCE)["value"] for _ in range(6)] == [*range(6)]
        assert not any(spy.poll(0) for spy in spies)
    assert engine.stats()["received"] == 6
    assert plain(keys, "stranger")["curve_publickey"].decode() in caplog.text


async def test_the_daemon_may_be_the_client(keys, address):
    at, rows = address(), Rows()
    curve = {"secret": keys / "friends/camera.key_secret", "server": keys / "daemon.key"}
    async with running(
        inputs=[{"socket": "pull", "connect": at, "curve": curve}], outputs=[rows.output]
    ):
        with Publisher(at, bind=True, curve=Curve(**guarded(keys)), timeout=PATIENCE) as publisher:
            publisher.send({"value": 1})
        await rows.reach(1)
    assert rows.of("value") == [1]


async def test_a_reload_changes_who_may_connect(keys, address):
    at, rows = address(), Rows()

    def config(**changes):
        inputs = [{"socket": "rep", "bind": at, "curve": guarded(keys, **changes)}]
        return {"inputs": inputs, "outputs": [rows.output]}

    async with running(**config()) as engine:
        await engine.reload(sg.Pipeline(**config(allow=[keys / "stranger.key"])))
        with Publisher(
            at, acknowledged=True, curve=client(keys, "stranger"), linger=PATIENCE
        ) as new:
            new.send({"value": 1})
        with (
            Publisher(at, socket="req", curve=client(keys), timeout=0.3, linger=0) as old,
            pytest.raises(TimeoutError),
        ):
            old.send({"value": 2})
    assert rows.of("value") == [1]


@pytest.mark.parametrize(
    ("curve", "said"),
    [
        ("{secret: daemon.key_secret}", "needs either `allow`"),
        ("{secret: daemon.key, allow: friends}", "holds no secret key; name the .key_secret file"),
        ("{secret: daemon.key_secret, allow: [lost.key]}", "can't read .*lost.key"),
        ("{secret: 'hunter2hunter2', allow: friends}", "must be a .key_secret file"),
    ],
)
def test_mistakes_are_named_and_secrets_are_not(curve, said, keys):
    (config := keys / "a.yaml").write_text(
        f"inputs:\n- {{socket: pull, bind: 'ipc://a', curve: {curve}}}"
    )
    with pytest.raises(sg.ConfigError, match=f"a.yaml:2: .*{said}") as error:
        sg.Pipeline.load(config)
    assert "hunter2" not in str(error.value)


def test_a_secret_is_neither_shown_nor_shared(keys):
    end = sg.Input(socket="pull", bind="ipc://a", curve=guarded(keys))
    assert plain(keys, "daemon")["curve_secretkey"].decode() not in repr(end)
    assert (keys / "daemon.key_secret").stat().st_mode & 0o077 == 0
    with pytest.raises(ValueError, match="is for tcp:// and ipc://"):
        sg.Input(socket="pull", bind="shm://a", curve=guarded(keys))
    with pytest.raises(sg.ConfigError, match="is for tcp:// and ipc://"):
        Publisher("shm://a", curve=client(keys))


@pytest.mark.parametrize(
    ("host", "has_keys", "warns"),
    [("*", False, True), ("0.0.0.0", True, False), ("127.0.0.1", False, False)],
)
async def test_an_open_bind_without_keys_warns(host, has_keys, warns, keys, caplog):
    output = {
        "socket": "pub",
        "bind": f"tcp://{host}:*",
        "curve": guarded(keys) if has_keys else None,
    }
    async with running(outputs=[output]):
        assert ("without keys" in caplog.text) == warns
