"""Runs the manual's examples, and holds its tables to the code."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import streamgpu as sg
from streamgpu import client
from streamgpu.cli.cases import Case
from streamgpu.compiler.translate import CONSTANTS, FUNCTIONS
from streamgpu.engine.config.ends import Keys, Records
from streamgpu.engine.config.outline import route_of
from streamgpu.engine.config.sections import Batching, Checkpoints, DeadLetters, Limits
from streamgpu.service.metrics import METRICS
from tests.steps.models import write_onnx
from tests.steps.references import EXAMPLES as STEP_EXAMPLES
from tests.steps.running import run_once

ROOT = Path(__file__).parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
PRINTED = re.compile(r"print\(.*\)  # (.*)")
FILE_NAME = re.compile(r"(?:#|//) (\w+\.(?:py|cu))\n")  # starts a block that a config may name


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)


def section(page, heading):
    return read(DOCS / page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def first_table(text):
    rows = re.search(r"^\|---.*\n((?:\|.*\n)+)", text, re.MULTILINE)[1].splitlines()
    return [[cell.strip() for cell in row.strip("|").split(" | ")] for row in rows]


def named(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if PRINTED.search(read(page))], ids=named)
def test_python_prints_what_its_comments_say(page, tmp_path):
    code = "\n".join(block for block in blocks(page, "python") if not FILE_NAME.match(block))
    expected = PRINTED.findall(code)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    assert expected and done.stdout.splitlines() == expected


def write_models(folder):
    """A classifier of 192 classes, and a detector of as many boxes of 3."""
    image, real = {"image": ("f4", ["rows", 3, 8, 8])}, "f4"
    flat = ("Flatten", ["image"], "scores")
    write_onnx(folder / "classifier.onnx", [flat], image, {"scores": (real, ["rows", 192])})
    nodes = [flat, ("Unsqueeze", ["scores", "axis"], "line"), ("Tile", ["line", "times"], "boxes")]
    boxes = {"boxes": (real, ["rows", 7, 192])}
    write_onnx(folder / "detector.onnx", nodes, image, boxes, axis=[1], times=[1, 7, 1])
    (folder / "imagenet.txt").write_text("tench\ngoldfish\n")


def write_configs(page, folder):
    if page.name == "own-code.md":
        write_models(folder)
    for block in *blocks(page, "python"), *blocks(page, "cuda"):
        if name := FILE_NAME.match(block):
            (folder / name[1]).write_text(block)
    for block in blocks(page, "csv"):
        (folder / "limits.csv").write_text(block)
    for number, block in enumerate(blocks(page, "yaml")):
        if page.name == "steps.md" and block.split()[1].rstrip(":") in STEP_EXAMPLES:
            continue  # it names files, and runs with them in test_every_step.py
        path = folder / f"block{number}.yaml"
        path.write_text(f"steps:\n{block}" if block.startswith("-") else block)
        yield path


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=named)
def test_yaml_is_valid_and_its_steps_take_a_frame_or_a_signal(page, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for config in write_configs(page, tmp_path):
        pipeline = sg.Pipeline.load(config)
        data = np.zeros(1024) if route_of(pipeline).is_sampled else np.zeros((48, 64, 3), np.uint8)
        device = "cuda" if any(step.why_gpu() for step in pipeline.steps) else "cpu"
        with pipeline.open(device=device) as run:
            run(data, value=20.5, celsius=20.5, rate=1000)
            assert [run.stats()[key] for key in ("received", "rejected", "failed")] == [1, 0, 0]


def test_the_config_with_python_at_both_ends_runs(tmp_path, command):
    config, _ = write_configs(DOCS / "python.md", tmp_path)
    out = subprocess.check_output([*command, "run", config, "--device", "cpu"], cwd=ROOT, text=True)
    assert out == "oven-1 is at 260\n"


def test_the_manuals_detector_runs_only_on_motion(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    *_, config = write_configs(DOCS / "own-code.md", tmp_path)
    pipeline = sg.Pipeline.load(config)
    steps, dark = [*pipeline.steps, *pipeline.outputs[0].steps], np.zeros((48, 64, 3), np.uint8)
    with sg.Pipeline(steps=steps).open(device="cpu", send=["data", "names"]) as run:
        _, still, moving = (run(frame)[0] for frame in (dark, dark, dark + 200))
    assert still["names"] is None and not still["data"].any()
    assert {*moving["names"]} == {"person"} and (moving["data"] != 200).any()


def test_the_manuals_drift_alert_goes_by_each_sensors_line(tmp_path):
    [config] = write_configs(DOCS / "records.md", tmp_path)
    levels = {"oven-1": 184, "oven-2": 224, "hall": 26}
    sent = [{"sensor": s, "time": 30 * n, "celsius": levels[s]} for n in range(30) for s in levels]
    with sg.Pipeline.load(config).open(device="cpu") as run:
        alerts = [(row["stream"], row["time"] // 10**9) for row in run(sent)]
    assert alerts == [("oven-2", 60), ("hall", 600)]


def test_the_readmes_steps_are_the_shipped_ones():
    [block], shipped = blocks(README, "yaml"), read(ROOT / "configs/motion.yaml")
    assert yaml.safe_load(block)["steps"] == yaml.safe_load(shipped)["steps"]


def test_the_page_of_steps_is_fresh():
    page = runpy.run_path(str(DOCS / "write_steps.py"))["page"]()
    assert read(DOCS / "steps.md") == page, "run `make docs`"


@pytest.mark.parametrize(
    ("heading", "model"),
    [
        ("Top level", sg.Pipeline),
        ("Inputs", sg.Input),
        ("Records", Records),
        ("Outputs", sg.Output),
        ("Keys", Keys),
        ("State", Checkpoints),
        ("Dead letters", DeadLetters),
        ("Batches", Batching),
        ("Limits", Limits),
    ],
)
def test_every_key_is_listed_with_its_default(heading, model):
    text = section("configuration.md", heading)
    rows = first_table(text[text.index("| key") :])
    defaults = {key.strip("`"): row[1] for row in rows for key in row[0].split(", ")}
    assert defaults.keys() == model.model_fields.keys()
    socket = {"socket": "pub" if model is sg.Output else "pull", "bind": "ipc://a"}
    base = socket if "socket" in defaults else {"path": "a"} if "path" in defaults else {}
    for key, default in defaults.items():
        if re.fullmatch(r"`\w+`|\d+", default):
            kind = {"socket": "push"} if key == "overload" else {}  # as pub takes none
            stated = model(**base | kind, **{key: default.strip("`")})
            assert getattr(stated, key) == getattr(model(**base), key), key


@pytest.mark.parametrize(
    ("text", "dtype", "result"), first_table(section("expressions.md", "Types"))
)
def test_the_typing_examples(text, dtype, result):
    text = text.strip("`")
    row = run_once([{"expr": text}], np.array([0, 100, 200], np.uint8), "cpu")
    found = row[text.partition(" = ")[0] if " = " in text else "data"]
    assert (found.dtype, found.tolist()) == (dtype, ast.literal_eval(result.strip("`")))


def test_every_function_and_public_name_is_listed():
    language = set(re.findall(r"`(\w+)", section("expressions.md", "The language")))
    assert language >= {*FUNCTIONS, *CONSTANTS}
    public = {
        row[0]: re.findall(r"`(\w+)`", row[1]) for row in first_table(read(DOCS / "python.md"))
    }
    assert {*public["`streamgpu`"], "steps"} == set(sg.__all__)
    assert set(public["`streamgpu.client`"]) == set(client.__all__)


def test_every_metric_and_key_of_a_case_is_listed():
    rows = first_table(section("operating.md", "Metrics"))
    assert {name for row in rows for name in re.findall(r"`(\w+?)(?:_total)?`", row[0])} == {
        *METRICS
    }
    keys = first_table(section("commands.md", "test"))
    assert {row[0].strip("`| ") for row in keys} == Case.model_fields.keys()


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in read(README) for page in PAGES[1:])


def test_links_to_headings_lead_to_them():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./]*)#([\w-]+)\)", read(page)):
            headings = re.findall(r"^#+ (.*)", read(page.parent / file if file else page), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{page.name}: {file}#{anchor}"
