"""Every checkpoint that a release has saved opens whole."""

import gzip

import numpy as np
import pytest

from streamgpu.engine.saving.checkpoint import VERSION
from tests.compatibility.checkpoints import AFTER, BEFORE, CASES, FOLDER, serve

SAVED = sorted(path.name.removesuffix(".zip.gz") for path in FOLDER.glob("*.zip.gz"))


def assert_same(found, expected):
    assert len(found) == len(expected) > 3
    for row, other in zip(found, expected, strict=True):
        assert list(row) == list(other)
        for name, value in other.items():
            assert_close(row[name], value, name)


def assert_close(found, expected, name):
    if fields := isinstance(expected, np.ndarray) and expected.dtype.names:
        for field in fields:
            assert_close(found[field], expected[field], f"{name}.{field}")
    elif isinstance(expected, float | np.ndarray):
        assert found == pytest.approx(expected, rel=1e-5, abs=1e-6), name
    else:
        assert found == expected, name


@pytest.mark.parametrize("saved", SAVED)
async def test_a_run_goes_on_from_it_as_if_it_had_never_stopped(saved, device, tmp_path, caplog):
    steps, make = CASES[saved.rpartition("-")[0]]
    (path := tmp_path / "state").write_bytes(
        gzip.decompress((FOLDER / f"{saved}.zip.gz").read_bytes())
    )
    expected = await serve(steps, [*BEFORE, *AFTER], make)
    rows = await serve(steps, AFTER, make, device=device, state={"path": path})
    assert not caplog.messages
    assert_same(rows, expected[len(await serve(steps, BEFORE, make)) :])


def test_every_case_has_one_of_this_version():
    missing = {f"{name}-{VERSION}" for name in CASES} - {*SAVED}
    assert not missing, "run `python -m tests.compatibility.checkpoints`"
