"""Holds every step to its reference, on every back end."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from streamgpu.engine.registry import step_kinds
from tests.steps.references import CASES, OWN_FILES
from tests.steps.running import noise, open_steps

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
    assert np.abs(row["data"].astype(float) - expected).max() <= case.tolerance


@pytest.mark.parametrize("case", CASES, ids=str)
def test_step_matches_its_reference(case, device):
    channels = () if case.channels == 1 else (case.channels,)
    sizes = [size for size in SIZES if min(np.subtract(size, case.least)) >= 0]
    with open_steps([case.step], device) as run:
        for size in sizes:
            image = noise((*size, *channels), case.dtype, seed=size[1])
            [row] = run(image)
            check(case, row, image)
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
def test_example_in_docstring_runs(name):
    [example] = re.findall(r"```yaml\n(.*?)```", step_kinds()[name].__doc__, re.DOTALL)
    data = noise(1024, "float32") if step_kinds()[name].is_sampled else noise((48, 64, 3))
    with open_steps(yaml.safe_load(example), "cpu") as run:
        rows = run(data, value=20.5, rate=1000) + run.flush()
    assert len(rows) == 1
