"""Steps and formats from other packages, which are installed in a folder of the test's."""

import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zmq
import zmq.asyncio

import streamgpu as sg
from streamgpu.engine.config.outline import route_of
from streamgpu.model import plugins
from streamgpu.model.message import MessageLimits
from streamgpu.wire import Decoder, formats
from tests.steps.references.kernel import INVERT

MANUAL = (Path(__file__).parents[2] / "docs/kernels.md").read_text(encoding="utf-8")
ODD = """
from pathlib import Path
from types import SimpleNamespace
import numpy as np
import streamgpu as sg

def negative(strength: float = 1):
    if strength != 1:
        raise ValueError("there are no half measures")
    return sg.steps.Kernel(Path(__file__).with_name("invert.cu"), cpu=lambda data: 255 - data)

def careless(): return "gray"
def named(name): pass
def crashing(): return 1 / 0
line = SimpleNamespace(decode=lambda parts: {"data": np.frombuffer(parts[0], "u1")[None], "iso": 2})
"""
ODD_ENTRIES = """
[streamgpu.steps]
negative = odd:negative
careless = odd:careless
crashing = odd:crashing
named = odd:named
number = odd:np.pi
lost = no_such_module:step
gray = no_such_module:step
twice = odd:negative
[streamgpu.formats]
line = odd:line
lost = no_such_module
json = no_such_module
"""


def install(folder, name, entries):
    (info := folder / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entries)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The manual's plugin as pip installs it, and two others."""
    pytest.importorskip("hatchling", reason="building the manual's plugin needs hatchling")
    project, site = tmp_path_factory.mktemp("acme"), tmp_path_factory.mktemp("site")
    [entries] = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    (project / "acme.py").write_text(re.search(r"# acme.py\n(.*?)```", MANUAL, re.DOTALL)[1])
    (project / "pyproject.toml").write_text(f'[project]\nname = "acme"\nversion = "1"\n{entries}')
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel"]
    subprocess.run(build, cwd=project, check=True, capture_output=True)
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site]
    subprocess.run([*pip, *project.glob("dist/*.whl")], check=True, capture_output=True)
    (site / "odd.py").write_text(ODD)
    (site / "invert.cu").write_text(INVERT)
    install(site, "odd", ODD_ENTRIES)
    install(site, "rival", "[streamgpu.steps]\ntwice = odd:negative\n")
    return site


@pytest.fixture(autouse=True)
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    yield
    for cached in formats.find_reader, formats.find_writer, plugins.warn_of_hidden:
        cached.cache_clear()


def test_a_step_takes_its_own_parameters_and_the_common_ones(device):
    steps = [{"lift": 20}, {"negative": {"into": "dark", "when": "seq > 0"}}]
    pipeline = sg.Pipeline(steps=steps)
    assert list(route_of(pipeline).placed) == ["lift", "negative"]
    assert pipeline.steps[0] == sg.Pipeline(steps=[{"lift": {"by": 20}}]).steps[0]
    with pipeline.open(device=device) as run:
        first, second = run.columns({"data": np.array([[1, 2], [3, 250]], np.uint8)})
    assert (first["dark"], second["dark"].tolist()) == (None, [232, 0])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("steps: [lift: much]", "lift: by: must be a valid integer"),
        ("steps: [lift: {bye: 1}]", "lift: unknown key 'bye'; did you mean 'by'?"),
        ("steps: [lifts]", "unknown step 'lifts'; did you mean 'lift'?"),
        ("steps: [negative: 0.5]", "negative: there are no half measures"),
        ("steps: [careless]", "the step 'careless' is broken: it must return one of"),
        ("steps: [crashing]", "the step 'crashing' is broken: it raised ZeroDivisionError"),
        ("steps: [number]", "its entry point must be a function"),
        ("steps: [named]", "none can be named 'name'"),
        ("steps: [lost]", "the step 'lost' of odd 1.0 is broken: importing no_such_module:step"),
        ("steps: [twice]", "odd 1.0 and rival 1.0 each have a step named 'twice'"),
        ("inputs: [{socket: pull, bind: ipc://a, format: lost}]", "format 'lost' of odd 1.0 is"),
        ("outputs: [{socket: pub, bind: ipc://a, format: line}]", "has no function `encode`"),
    ],
)
def test_what_is_wrong_is_said_at_its_line(line, said, tmp_path):
    (tmp_path / "a.yaml").write_text(f"name: a\n{line}\n")
    with pytest.raises(sg.ConfigError, match=f"a.yaml:2: .*{re.escape(said)}"):
        sg.Pipeline.load(tmp_path / "a.yaml")


def test_built_in_names_win_with_a_warning(caplog):
    plugins.warn_of_hidden.cache_clear()
    outputs = [{"socket": "pub", "bind": "ipc://a", "format": "json"}]
    assert sg.Pipeline(steps=["gray", "gray"], outputs=outputs).steps == (sg.steps.Gray(),) * 2
    assert [message.partition(",")[0] for message in caplog.messages] == [
        "the step 'gray' of odd 1.0 is ignored",
        "the format 'json' of odd 1.0 is ignored",
    ]


def test_damaged_metadata_harms_no_config(tmp_path, monkeypatch):
    install(tmp_path, "damaged", "[streamgpu.steps]\nno equals sign\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins.warn_of_hidden.cache_clear()
    assert sg.Pipeline(steps=["gray"]).steps == (sg.steps.Gray(),)


def test_a_format_gives_frames_within_the_limits():
    decoder = Decoder("line", MessageLimits(pixels=3))
    [row] = decoder.decode([b"\1\2\3"]).batch.to_rows()
    assert (row["data"].tolist(), row["iso"]) == ([[1, 2, 3]], 2)
    with pytest.raises(sg.Rejected, match="pixels"):
        decoder.decode([b"\1\2\3\4"])


async def test_a_format_serves_both_ends_and_a_bad_message_costs_only_itself(tmp_path):
    ends = f"ipc://{tmp_path}/in", f"ipc://{tmp_path}/out"
    pipeline = sg.Pipeline(
        inputs=[{"socket": "pull", "bind": ends[0], "format": "reading"}],
        steps=[{"expr": "value = float64(value) * 2"}],
        outputs=[{"socket": "push", "bind": ends[1], "format": "reading"}],
    )
    context = zmq.asyncio.Context()
    with context, context.socket(zmq.PUSH) as push, context.socket(zmq.PULL) as pull:
        async with sg.Engine(pipeline, device="cpu") as engine:
            push.connect(ends[0])
            pull.connect(ends[1])
            for message in struct.pack("<Hf", 7, 1.5), b"short", struct.pack("<Hf", 8, 4):
                await push.send(message)
            found = [struct.unpack("<Hf", await pull.recv()) for _ in range(2)]
            assert sorted(found) == [(7, 3), (8, 8)]  # two streams, so either may be first
            assert engine.stats()["rejected"] == 1
