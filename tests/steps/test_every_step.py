"""Holds every step to its reference, on every back end."""

import math
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from streamgpu.engine.config.registry import step_kinds
from tests.steps.references import CASES, EXAMPLES, OWN_FILES
from tests.steps.running import noise, open_steps, photograph

SIZES = [(1, 1), (1, 37), (35, 1), (2, 3), (33, 129), (71, 150)]


def check(case, row, image):
    expected = case.reference(image)
    if isinstance(expected, dict):
        for name, value in expected.items():
            found = row[name].tolist() if isinstance(value, list) else row[name]
            assert found == (value if isinstance(value, list) else pytest.approx(value, rel=1e-9))
        return
    assert (row["data"].dtype, row["data"].shape) == (expected.dtype, expected.shape)
    assert row["data"].flags.c_contiguous
    is_within = np.abs(row["data"].astype(float) - expected) <= case.tolerance
    assert np.count_nonzero(~is_within) <= math.ceil(case.outliers * expected.size)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_step_matches_its_reference(case, device):
    channels = () if case.channels == 1 else (case.channels,)
    sizes = [np.add(size, np.negative(size) % case.multiple).tolist() for size in SIZES]
    sizes = [size for size in sizes if min(np.subtract(size, case.least)) >= 0]
    with open_steps([case.step], device) as run:
        for size in sizes:
            image = noise((*size, *channels), case.dtype, seed=size[1])
            [row] = run(image)
            check(case, row, image)
        image = photograph((*sizes[-1], *channels), case.dtype)
        check(case, run(image)[0], image)
        images = noise((3, *sizes[-2], *channels), case.dtype)
        rows = run.columns({"data": images, "stream": ["a", "b", "a"]})
        for row, image in zip(rows, images, strict=True):
            check(case, row, image)


@pytest.mark.parametrize("name", step_kinds())
def test_step_has_cases(name):
    if name in OWN_FILES:
        assert f'"{name}"' in Path(__file__).with_name(OWN_FILES[name]).read_text()
    else:
        assert any(name in case.step for case in CASES)


@pytest.mark.parametrize("name", step_kinds())
def test_example_in_docstring_runs(name, tmp_path, monkeypatch):
    [example] = re.findall(r"```yaml\n(.*?)```", step_kinds()[name].__doc__, re.DOTALL)
    data = noise(1024, "float32") if step_kinds()[name].is_sampled else noise((48, 64, 3))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    data = EXAMPLES[name]() if name in EXAMPLES else data
    with open_steps(yaml.safe_load(example), "cpu") as run:
        rows = run(data, value=20.5, rate=1000) + run.flush()
    assert len(rows) == 1
