"""Indexing, reductions and products in expressions, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import ndimage, sparse

import streamgpu as sg
from streamgpu.compiler.constants import Dense
from streamgpu.compiler.fusion import fuse
from streamgpu.compiler.plan import make_plan
from streamgpu.compiler.route import Target, make_route
from streamgpu.model.schema import Tensor
from tests.steps.running import noise, open_steps, photograph, run_once
from tests.steps.test_fusion import plan_for

ROWS = 3
RANDOM = np.random.default_rng(0)
COLUMNS = {
    "data": np.stack([photograph((37, 132, 3)), *noise((2, 37, 132, 3))]),
    "gray": noise((ROWS, 37, 132), seed=1),
    "odd": RANDOM.normal(size=(ROWS, 41, 7)).astype(np.float32),
    "line": RANDOM.normal(size=(ROWS, 9001)),
    "cube": RANDOM.integers(-999, 999, (ROWS, 3, 4, 5, 6), np.int16),
    "waves": (RANDOM.normal(size=(ROWS, 70, 2)) @ [1, 1j]).astype(np.complex64),
    "lut": RANDOM.integers(0, 60_000, (ROWS, 256), np.uint16),
    "picks": RANDOM.integers(0, 3, (ROWS, 2, 5), np.int32),
    "n": np.array([0, 5, 30], np.int32),
}

# On both devices: a few for each kernel.
KERNELS = [
    "data[30:3:-2, 5:, ::-1] + gray[3:30:2, 5:]",
    "cube[1, ::2, None, -2].T * odd[0, :6, None, None]",
    "lut[data] // [1, 2, 3]",
    "data[picks, picks * 7]",
    "cube[:, picks, 1]",
    "data.sum()",
    "data.max(axis=0)",
    "mean(data, axis=2)",
    "odd.min(axis=1)",
    "argmax(line)",
    "data[gray > 99].mean(axis=0)",
    "data[gray > 99]",
    "bincount(gray // 16, weights=data[..., 0], minlength=16)",
    "bincount(lut, line[:256], minlength=60000)",
    "data @ [[0.5, 1], [-1, 2], [0.25, 0]]",
    "odd.T @ odd",
    "gray @ odd[:33, :4].ravel()",
]
# More of those kernels, which would take the stand-in minutes to compile.
FORMS = [
    "data[10:20, ::2]", "data[..., 0]", "data[-1]", "data[:, 5]", "gray.T", "gray[::-1, ::-1]",
    "data[3, 4, 1]", "data[: data.shape[0] // 2, -len(odd) :]", "line[::-7]", "line[100:200, None]",
    "data[..., [2, 1, 0]]", "gray[[0, -1]]", "gray[n]", "data[n, n]", "data[:, n]", "line[picks]",
    "cube[picks, :, picks]", "cube[0, :, picks]", "cube[..., picks]", "data[gray % 37, gray // 2]",
    "data[gray % 37, gray // 2, 1]", "data[0][gray // 2]", "data.reshape(-1, 3)", "cube.ravel()",
    "gray[:36].reshape(18, 2, 66, 2).sum(axis=(1, 3))", "gray.size + data.shape[-1]",
    "gray * gray[0]", "gray - gray.mean(axis=1, keepdims=True)", "odd[:, :1] * odd[:1]",
    "data - mean(data, axis=(0, 1))", "cube * cube[:, :1, :, :1]", "picks[..., None] + [1, 2, 3]",
    "sum(data, axis=0)", "sum(data, 1)", "data.sum(axis=(0, 2))", "data.sum((1, 2), keepdims=True)",
    "max(data)", "np.max(data, 2)", "min(data, axis=-1, keepdims=True)", "cube.max(axis=(0, 2))",
    "cube.sum(axis=1)", "sum(line)", "mean(odd)", "std(line + 1e6)", "data.std(0)", "var(gray)",
    "any(gray > 254)", "all(gray)", "(gray > 9).all(axis=1)", "count_nonzero(data, axis=2)",
    "argmin(gray)", "data.argmax(axis=2)", "odd.argmax(axis=0)", "cube.argmin(axis=2)",
    "sum(waves)", "mean(waves)", "std(waves)", "sum(int64(cube) * 1000**3)", "len(data)",
    "len(gray[gray > 99])", "data[data > 99].size", "gray[gray > 99].std()", "line[line > 0][-1]",
    "data[gray > 99].max(axis=1)", "data[gray > 99, 1]", "(data[gray > 99] * [1, 2, 3]).sum()",
    "argmax(gray[gray < 200])", "line[line > 0][2:40:3]", "min(cube[cube > 0])", "line[n : n + 9]",
    "sum(odd[n:, 2])", "odd[-n - 3 :]", "sum(gray[gray > 99] * data[gray > 99][:, 0])",
    "bincount(gray.ravel(), minlength=256)", "bincount(gray[gray > 9] % 4)",
    "line @ line", "odd @ odd[0]", "odd[:, 0] @ odd", "cube @ cube[0, 0].T", "data @ [1, 2, 1]",
    "waves[:41] @ odd", "gray @ gray.T", "line[:132] @ gray.T", "waves @ (waves[:, None] * waves)",
    "hypot(odd, 3)",
]  # fmt: skip


def with_numpy(text, row):
    """Integers are widened, as expressions don't wrap."""
    wide = {
        n: v[row].astype(np.int64 if v.dtype.kind in "iu" else v.dtype) for n, v in COLUMNS.items()
    }
    text = text.replace("+ gray[3:30:2, 5:]", "+ gray[3:30:2, 5:, None]")

    def bincount(labels, weights=None, minlength=0):
        return np.bincount(labels.ravel(), None if weights is None else weights.ravel(), minlength)

    return np.asarray(eval(text, {**vars(np), "np": np, "bincount": bincount, **wide}))


def plain(result):
    result = np.asarray(result)
    return result["value"] if result.dtype.names else result


def check(text, device):
    with open_steps([{"expr": f"r = {text}"}], device) as run:
        rows = run.columns(COLUMNS)
    for number, row in enumerate(rows):
        found, expected = plain(row["r"]), with_numpy(text, number)
        assert found.shape == expected.shape
        if found.dtype.kind in "biu":
            assert np.array_equal(found, expected)
        else:
            assert expected.dtype.kind == found.dtype.kind
            tolerance = 1e-9 if found.dtype.itemsize > 4 and "odd" not in text else 2e-6
            tolerance = 2e-6 if "waves" in text else tolerance
            np.testing.assert_allclose(found, expected, 0, tolerance * np.abs(expected).max())


@pytest.mark.parametrize("text", KERNELS)
def test_kernels_agree_with_numpy(text, device):
    check(text, device)


@pytest.mark.parametrize("text", FORMS)
def test_forms_agree_with_numpy(text, real_gpu):
    for device in ["cpu", "cuda"] if real_gpu else ["cpu"]:
        check(text, device)


def results(texts, columns, device, before=(), **settings):
    """Each expression's, by row."""
    steps = [*before, *({"expr": f"r{i} = {text}"} for i, text in enumerate(texts))]
    with open_steps(steps, device, [f"r{i}" for i in range(len(texts))], **settings) as run:
        rows = run.columns(columns)
    return [[row[f"r{i}"] for row in rows] for i in range(len(texts))]


def test_neighbours_repeat_the_edge(device):
    image, before = photograph((70, 150)), [{"gaussian": 5}]
    text = "data[y - 1, x] + data[y + 1, x] + data[y, x - 1] + data[y, x + 1] - 4 * data"
    [[edges], [far]] = results(
        [text, "data[y + 999, x - 3]"], {"data": image[None]}, device, before
    )
    blurred = run_once(before, image, "cpu")["data"].astype(int)
    assert np.array_equal(edges, ndimage.laplace(blurred, mode="nearest"))
    assert np.array_equal(far, ndimage.shift(blurred, (-999, 3), order=0, mode="nearest"))


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("data * (x > 9)", lambda a, y, x: a * (x > 9)[..., None]),
        ("data[y // 2, data.shape[1] - 1 - x]", lambda a, y, x: a[y // 2, -1 - x]),
        ("data[y, x + 1, 2]", lambda a, y, x: a[y, np.minimum(x + 1, 20), 2]),
        ("data.x - data[::2].y[-1]", lambda a, y, x: x - 6),
        ("data[0, :, 0][data[0, :, 0].x - 1]", lambda a, y, x: a[0, np.maximum(x[0] - 1, 0), 0]),
    ],
)
def test_coordinates(text, reference):
    image = noise((13, 21, 3))
    found = run_once([{"expr": f"r = {text}"}], image, "cpu")["r"]
    assert np.array_equal(found, reference(image, *np.indices((13, 21))))


def test_x_and_y_are_columns_where_rows_have_them():
    zone = np.arange(12).reshape(3, 4)
    with open_steps([{"expr": "r = zone[y, x] + x"}], "cpu", streams={"*": {"zone": zone}}) as run:
        assert [run(each)[0]["r"] for each in ({"x": 3, "y": 1}, {"y": 1})] == [10, None]
    with open_steps([{"expr": "data + x"}], "cpu") as run:
        assert run(np.zeros((1, 3)), x=7)[0]["data"].tolist() == [[7, 7, 7]]
        assert run(np.zeros((1, 3)))[0]["data"].tolist() == [[0, 1, 2]]


def test_no_index_reads_outside(device):
    at = np.array([[-1e30, -1, 0.5, 0.6, 2.5, 4, 1e30, np.inf, np.nan]])
    columns = {"lut": np.array([[10, 11, 12, 13]], np.uint8), "at": at}
    [[near], [whole], [counts]] = results(
        ["lut[at]", "lut[int64(at)]", "bincount(at, minlength=3)"], columns, device
    )
    assert near.tolist() == whole.tolist() == [10, 10, 10, 11, 12, 13, 13, 13, 10]
    assert counts.tolist() == [1, 1, 1]


def test_sums_stop_at_the_ends_of_int64_and_nan_spreads():
    big = np.array([[2**62] * 5, [-(2**62)] * 5, [2**62, 2**62, -(2**62), -(2**62), 1]])
    assert results(["sum(a)"], {"a": big}, "cpu") == [[2**63 - 1, -(2**63), 1]]
    texts = ["max(a)", "argmin(a)", "a[~isnan(a)].mean()"]
    [[most], [place], [mean]] = results(texts, {"a": np.array([[1, np.nan, 3]])}, "cpu")
    assert np.isnan(most) and (place, mean) == (1, 2)


def test_sums_do_not_depend_on_the_batch(device):
    with open_steps([{"expr": "r = sum(line)"}], device) as run:
        together = [row["r"] for row in run.columns({"line": COLUMNS["line"]})]
        assert together == [run.columns({"line": a[None]})[0]["r"] for a in COLUMNS["line"]]


def test_when_and_null_results(device):
    step = {"expression": "r = gray[gray > 255 - n].min()", "when": "n < 9"}
    with open_steps([{"expr": step}], device) as run:
        assert [row["r"] for row in run.columns(COLUMNS)] == [None, 251, None]


@pytest.mark.parametrize("kind", [np.asarray, sparse.coo_array])
def test_each_stream_has_its_own_matrix(kind, device, tmp_path):
    random, names = np.random.default_rng(1), ["a", "a", "b", "none", "a"]
    matrices = {s: np.float32(random.random((90, 90)) > 0.8) * noise((90, 90)) for s in "ab"}
    streams = {s: {"m": tmp_path / f"{s}.{'npy' if kind is np.asarray else 'npz'}"} for s in "ab"}
    for name, matrix in matrices.items():
        (np.save if kind is np.asarray else sparse.save_npz)(streams[name]["m"], kind(matrix))
    columns = {"data": noise((5, 90, 90)), "stream": names}
    texts = ["m @ data[:9, :10].ravel()", "m @ data", "data[:2] @ m"]
    for text, found in zip(texts, results(texts, columns, device, streams=streams), strict=True):
        for name, image, result in zip(names, columns["data"], found, strict=True):
            if name == "none":
                assert result is None
            else:  # whose sums are of whole numbers, and so exact
                assert np.array_equal(result, eval(text, {"m": matrices[name], "data": image}))
                assert result.dtype == np.float32


@pytest.mark.parametrize(
    ("text", "name", "dtype"),
    [
        ("sum(data) + 1", "expr", "int64"),
        ("data = sum(data) + 1", "data", "int64"),
        ("data[1:] + 200", "data", "uint8"),
        ("data + max(data)", "data", "uint8"),
        ("sum(data, axis=2)", "data", "uint16"),
        ("mean(data, axis=2)", "data", "float32"),
        ("mean(data)", "expr", "float64"),
        ("[0, 1000][data // 128]", "data", "uint16"),
        ("data * [0.1, 1, 2]", "data", "float32"),
        ("len(data)", "expr", "int32"),
    ],
)
def test_the_name_and_type_of_a_result(text, name, dtype):
    assert plan_for([{"expr": text}], (4, 5, 3)).outcome.written[name].values.type.dtype == dtype


def test_a_slice_of_a_signal_keeps_its_axis():
    tone = np.sin(2 * np.pi * 125 * np.arange(2048) / 1000)
    steps = [{"expr": "data[::2]"}, {"spectrum": 256}, {"expr": "data[10:100]"}, {"peaks": 0.01}]
    with open_steps(steps, "cpu") as run:
        assert run(tone, rate=1000)[0]["peaks"]["frequency"] == pytest.approx([125])


@pytest.mark.parametrize(
    ("steps", "kernels"),
    [
        (["gray", {"gaussian": 5}, {"expr": "sum(data > 99)"}], 1),
        (["gray", {"gaussian": 5}, {"expr": "data[10:900, 5:]"}, {"erode": 3}], 1),
        (["gray", {"expr": "max(data[::2] * 2, axis=0)"}], 1),
        (["gray", {"expr": "bincount(data // 16, data)"}], 2),
        ([{"expr": "bincount(int32(hypot(x - 9, y - 9)), data[..., 1], minlength=99)"}], 1),
        ([{"expr": " + ".join(f"data[y + {i // 3}, x - {i % 3}]" for i in range(9))}], 1),
        ([{"expr": "data @ [0.1, 0.6, 0.3] > mean(data, axis=2)"}], 1),
        ([{"expr": {"expression": "r = sum(data[1:] + 1)", "when": "seq > 5"}}], 2),
    ],
)
def test_parts_fuse_with_what_feeds_them(steps, kernels):
    assert len(fuse(plan_for(steps))) == kernels


def test_what_is_constant_is_reduced_only_once():
    route = make_route([sg.steps.Expr("mean(data[zone > 0])")], [Target("out")])
    types = {"seq": Tensor.of("i8"), "data": Tensor.of("u1", 70, 90), "zone": Tensor.of("i4")}
    stacks = {"zone": Dense(types["data"], noise((2, 70, 90)).tobytes())}
    plan = make_plan(route, tuple((*each, False) for each in types.items()), stacks=stacks)
    assert sum(bool(each.picture.type.shape) for each in fuse(plan)) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data[37]", "the index 37 is outside an axis of 37"),
        ("data[0, 0, 0, 0]", "too many indices"),
        ("data[5:5]", "is empty"),
        ("data[::0]", "step cannot be zero"),
        ("data[:, n:]", "only a slice of the first axis may vary"),
        ("data[odd > 0]", "doesn't match"),
        ("data[gray > 0] + gray", "doesn't go with items of varying number"),
        ("data.area", "only a table has fields"),
        ("sum(data, axis=3)", "can't take the axes"),
        ("sum(n)", "needs an array"),
        ("max(waves)", "have no order"),
        ("bincount(picks)", "give it a constant `minlength`"),
        ("bincount(gray, odd)", "weights in the shape of its labels"),
        ("odd @ odd", "can't multiply"),
        ("data.reshape(7, 7)", "can't be laid out so"),
        ("sum(data.ravel()[:, None, None] * line[:, None] * line)", "too large"),
        ("previous(line[line > 0])", "varying number of items"),
    ],
)
def test_mistakes_name_their_cause(text, message):
    with pytest.raises(sg.Rejected, match=message):
        results([text], COLUMNS, "cpu")
