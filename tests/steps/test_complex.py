"""Complex numbers in expressions, against NumPy, and on their way out."""

import json

import msgpack
import numpy as np
import pytest

import streamgpu as sg
from streamgpu.model.batch import Batch, Column
from streamgpu.model.message import Message
from streamgpu.wire import formats
from tests.steps.running import open_steps, run_once
from tests.steps.signals import samples

TEXTS = [
    "(a + b) * conj(b) - 2.5j * -a ** 2 + n / b - a / 3",
    "abs(a) + real(b) * imag(a) - angle(-b) + angle(n) + imag(n) + real(conj(n))",
    "where(a == b, exp(1j * n), exp(a / 9))",
    "isnan(a / (b - b) * 0) and isfinite(a) and a != 1",
]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_arithmetic_is_numpys(dtype, device):
    a, b, n = samples((2, 9), dtype, 1), samples((2, 9), dtype, 2), samples((2, 9), "int16")
    a[0, :3] = b[0, :3] = 1, -2, 3j
    steps = [{"expr": f"r{i} = {text}"} for i, text in enumerate(TEXTS)]
    with open_steps(steps, device, send=[f"r{i}" for i in range(len(TEXTS))]) as run:
        rows = run.columns({"a": a, "b": b, "n": n})
    real = a.real.dtype
    for i, (text, kind) in enumerate(zip(TEXTS, [dtype, real, dtype, bool], strict=True)):
        with np.errstate(all="ignore"):
            names = {**vars(np), "a": a, "b": b, "n": n.astype(real)}
            expected = eval(text if kind is not bool else "isfinite(a) & (a != 1)", names)
        found = np.stack([row[f"r{i}"] for row in rows])
        assert found.dtype == kind
        np.testing.assert_allclose(found, expected, *[99 * np.finfo(real).eps] * 2, err_msg=text)


def test_wide_arrays_the_past_and_when(device):
    x = samples((3, 33, 130), "complex64")
    steps = [
        {"expr": "data * conj(previous(data))"},
        {"expr": {"expression": "-data", "when": "seq == 2"}},
    ]
    with open_steps(steps, device) as run:
        first, second, third = (row["data"] for row in run.columns({"data": x}))
    assert first is None
    np.testing.assert_allclose([second, -third], x[1:] * x[:-1].conj(), 1e-5)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [("data * 1j", "complex64"), ("complex128(data)", "complex128"), ("abs(data + 0j)", "float32")],
)
def test_types(text, dtype):
    assert run_once([{"expr": text}], np.ones(2, np.uint8), "cpu")["data"].dtype == dtype


@pytest.mark.parametrize(
    "text", ["data > 0", "sqrt(data)", "data // 2", "float32(data)", "max(data, 1)", "not data"]
)
def test_what_needs_real_numbers_says_so(text):
    with pytest.raises(sg.Rejected, match="take its abs, real, imag or angle"):
        run_once([{"expr": text}], np.ones(2, np.complex64), "cpu")


@pytest.mark.parametrize(("name", "load"), [("json", json.loads), ("msgpack", msgpack.loads)])
def test_maps_hold_pairs(name, load):
    values = np.array([[1 + 2j, -0.5j]], np.complex64)
    columns = {"stream": Column.host(["a"]), "data": Column(values), "one": Column(values[:, 0])}
    [(_, parts)] = getattr(formats, name).encode(Message(Batch(1, columns), "a"), topic=False)
    assert load(parts[-1]) == {"stream": "a", "data": [[1, 2], [0, -0.5]], "one": [1, 2]}
