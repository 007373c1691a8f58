"""What `streamgpu check` says of connectors."""

import inspect
import re
import sys

import pytest

import streamgpu as sg
from streamgpu import connectors
from tests.connectors.servers import PASSWORD
from tests.test_docs import DOCS, first_table, read, section

BROKER = "url: 'mqtt://127.0.0.1'"


def mistake(folder, name, parameters):
    side = "inputs" if name in ("video", "mqtt_in") else "outputs"
    config = folder / "a.yaml"
    config.write_text(
        f"{side}:\n  - python: streamgpu.connectors:{name}\n    parameters: {{{parameters}}}\n"
    )
    with pytest.raises(sg.ConfigError) as raised:
        sg.Pipeline.load(config)
    assert PASSWORD not in str(raised.value)
    return str(raised.value).replace(f"{side}: ", "").replace(f"{folder}/", "")


@pytest.mark.parametrize(
    ("name", "parameters", "said"),
    [
        ("video", "", "needs `url`"),
        ("video", "url: a.mp4", "url: there is no file a.mp4"),
        ("video", "url: {door: a.mp4}", "url: door: there is no file a.mp4"),
        ("video", "url: [a.mp4]", "url: must be one address, or a map"),
        ("video", f"url: 'rtsp:/me:{PASSWORD}@127.0.0.1'", "url: must be like rtsp://"),
        ("video", f"url: 'me:{PASSWORD}@127.0.0.1'", "url: must be like rtsp://"),
        ("video", f"url: 'rtsp://me:{PASSWORD}/x@127.0.0.1'", "url: must be like rtsp://"),
        ("video", "url: /dev/video0, timeout: 0", "timeout: must be more than 0"),
        ("mqtt_in", f"{BROKER}, topics: 'a/#/b'", "topics: `+` must be a whole level"),
        ("mqtt_in", f"{BROKER}, topics: a, qos: 2", "qos: must be less than or equal to 1"),
        ("mqtt_in", f"{BROKER}, topics: a, ca: a.yaml", "ca: is for TLS, so the url must"),
        ("mqtt_out", f"{BROKER}, private_key: a.yaml", "private_key: is for TLS, so the url"),
        ("mqtt_out", f"{BROKER}, topic: a/+", "topic: must be like alerts/{stream}"),
        ("mqtt_out", f"{BROKER}, pasword: {PASSWORD}", "pasword: streamgpu.connectors"),
        ("mqtt_out", f"{BROKER}, password: [{PASSWORD}]", "password: must be a valid string"),
        ("webhook", f"url: 'ftp://127.0.0.1/{PASSWORD}'", "url: must be like http://"),
        ("jsonl", "folder: out", "needs `keep`"),
        ("parquet", "folder: a.yaml, keep: 1GiB", "folder: a.yaml is a file; name a folder"),
        ("images", "folder: out, keep: 1GiB, format: gif", "format: must be 'jpeg', 'png' or"),
    ],
)
def test_a_wrong_parameter_is_named_with_its_line(tmp_path, name, parameters, said):
    assert mistake(tmp_path, name, parameters).startswith(f"a.yaml:3: parameters: {said}")


def test_a_wrong_name_gets_a_suggestion(tmp_path):
    assert mistake(tmp_path, "webhooks", "").endswith("did you mean 'webhook'?")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("video", "av", "video"), ("mqtt_out", "paho", "mqtt"), ("parquet", "pyarrow", "arrow")],
)
def test_a_missing_library_names_its_extra(tmp_path, monkeypatch, name, module, extra):
    for loaded in list(sys.modules):
        if loaded.startswith((f"{connectors.__name__}.", f"{module}.")):
            monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setitem(sys.modules, module, None)
    said = mistake(tmp_path, name, "")
    assert said.startswith("a.yaml:2: python: ") and f"pip install 'streamgpu[{extra}]'" in said


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("video", ["video"]),
        ("MQTT", ["mqtt_in", "mqtt_out"]),
        ("webhook", ["webhook"]),
        ("Files", ["jsonl", "parquet", "images"]),
    ],
)
def test_the_manual_lists_every_parameter(heading, names):
    rows = first_table(section("connectors.md", heading))
    listed = {name for row in rows for name in re.findall(r"`(\w+)`", row[0])}
    functions = (getattr(connectors, name) for name in names)
    parameters = [p for each in functions for p in inspect.signature(each).parameters.values()]
    assert listed == {each.name for each in parameters}
    required = {row[0].strip("`") for row in rows if row[1] == "required"}
    assert required == {each.name for each in parameters if each.default is each.empty}


def test_the_manual_lists_every_connector():
    *_, (_, listed) = first_table(read(DOCS / "python.md"))
    assert sorted(re.findall(r"`(\w+)`", listed)) == connectors.__all__
