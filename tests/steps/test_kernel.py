"""Users' own kernels: what they are given, and what is said of their mistakes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import streamgpu as sg
from streamgpu.backends import choose
from streamgpu.engine.config.outline import files_of
from tests.steps.references.kernel import INVERT
from tests.steps.running import noise, open_steps, photograph, run_as_batches, run_once


@pytest.fixture
def kernel(tmp_path):
    def kernel(source, **settings):
        (tmp_path / "mine.cu").write_text(source)
        return {"kernel": {"file": tmp_path / "mine.cu", **settings}}

    return kernel


def test_a_first_kernel_takes_any_shape_and_skips_rows(kernel, device):
    step = kernel(INVERT, function="invert", cpu=lambda data: 255 - data)
    with open_steps([step], device) as run:
        for image in noise(1), noise((35, 3)), photograph((301, 150, 3)):
            np.testing.assert_array_equal(run(image)[0]["data"], 255 - image)
        with pytest.raises(sg.Rejected, match=r"must be uint8, but data is uint16; convert it"):
            run(noise(4, "uint16"))
    step["kernel"] |= {"when": "seq != 1", "into": "dark"}
    images = noise((3, 5, 7))
    rows = run_as_batches([step], images, ["a"] * 3, [3], device)
    assert rows[1]["dark"] is None
    np.testing.assert_array_equal([rows[0]["dark"], rows[2]["dark"]], 255 - images[::2])


PARAMETERS = """
#include <cstdint>
#include "math.h"
#define row 3
#define THREADS 1
struct Batch { double minimum; };  // and other names that are ours, but not the user's
using u8 = double;
__device__ void mine(const float* __restrict__ weights, const u8* data, int taps, float gain,
                     long long offset /* , int unseen */, const char text[], const int16_t* table,
                     double limit, double& total, bool* is_over) {
  for (int i = 0; i < taps; i++) total += weights[i] * data[i] * gain;
  total += offset % 10 + text[1] + table[row];
  *is_over = total > limit;
}
"""


def test_parameters_of_every_kind(kernel, device, tmp_path):
    def twin(weights, data, gain, offset, text, table, limit):
        total = weights @ data * gain + offset % 10 + text[1] + table.flat[3]
        return {"total": total, "is_over": total > limit}

    (tmp_path / "text.txt").write_text("ABC")
    np.save(tmp_path / "table.npy", [[1, 2], [3, 4]])
    files = {"text": tmp_path / "text.txt", "table": tmp_path / "table.npy"}
    numbers = {"weights": [1, 2, 4], "gain": "0.5", "offset": 2**60 + 1}
    step = kernel(
        PARAMETERS,
        inputs={"data": "float64[taps]", "weights": "float32[taps]"},
        parameters={**files, **numbers, "limit": {"column": "the limit"}},
        outputs={"total": "float64", "is_over": "bool"},
        column="samples",
        cpu=twin,
    )
    records = [{"samples": [2, 2, 2 * n], "the limit": 85} for n in range(3)]
    with open_steps([step], device) as run:
        rows = run([*records, {"samples": [1, 1, 1]}])
        found = [(row["total"], row["is_over"]) for row in rows]
        assert found == [(80, False), (84, False), (88, True), (None, None)]
        with pytest.raises(sg.Rejected, match=r"weights must be float32\[taps\], here float32\[2"):
            run({"samples": [1, 2], "the limit": 0})


def test_a_row_that_is_skipped_or_null_never_reaches_the_code(kernel, device):
    def twin(count):
        assert count > 0
        return 12 // count

    source = "void mine(int count, int& result) { assert(count > 0); result = 12 / count; }"
    step = kernel(source, inputs={"count": "int32"}, when="on", cpu=twin)
    counts, on = [3, None, 0, -1, 4], [1, 1, 0, 1, 1]
    with open_steps([{"filter": "seq != 3"}, step], device) as run:
        rows = run.columns({"count": counts, "on": on})
    assert [row["kernel"] for row in rows] == [4, None, None, 3]


TABLES = """
struct Blob { double cx; int area; };
struct Large { bool is_left; double half; };
__device__ void mine(Table<const Blob> blobs, Table<Large> large) {
  for (int i = 0; i < blobs.size(); i++) {
    if (blobs[i].area > 1) large.add({blobs[i].cx < 4, blobs[i].area / 2.0});
  }
}
"""


def test_tables_come_from_steps_or_messages_and_overflow(kernel, device):
    def twin(blobs):
        return [(each["cx"] < 4, each["area"] / 2) for each in blobs if each["area"] > 1]

    inputs = {"blobs": {"fields": {"cx": "float64", "area": "int32"}, "capacity": 4}}
    outputs = {"large": {"fields": {"is_left": "bool", "half": "float64"}, "capacity": 2}}
    step = kernel(TABLES, inputs=inputs, outputs=outputs, cpu=twin)
    row = run_once(["blobs", step], np.array([[1, 1, 0, 1, 0, 1, 1, 1]], np.uint8), device)
    assert (row["large"].tolist(), row["large_overflow"]) == ([(True, 1), (False, 1.5)], False)
    blob = {"cx": 9, "area": 4, "other": "unread"}
    sent = [[], [blob] * 3, None, [[1, 2]], [blob] * 5, [{"cx": 1}], "text"]
    with open_steps([step], device) as run:
        rows = run([{"blobs": blobs} for blobs in sent])
        assert run.stats()["rejected"] == 3
    tables = [None if row["large"] is None else row["large"].tolist() for row in rows]
    assert tables == [[], [(False, 2)] * 2, None, [(True, 1)]]
    assert [row["large_overflow"] for row in rows] == [False, True, False, False]


# Every thread reads what another wrote, for the row before and in the launch before.
STATE = """
__device__ void mix(int thread, int size, const uint32_t* data, const uint32_t* kept,
                    uint32_t* result, int iteration) {
  result[thread] += data[thread] + 3 * kept[size - 1 - thread] + iteration;
}
__device__ void keep(int thread, int threads, const uint32_t* result, uint32_t* kept) {
  kept[thread] = result[(thread + 1) % threads];
}
__device__ void count(int& slots, int& rows) { rows = ++slots; }
"""


def mixed(data, kept, slots):
    result = np.zeros_like(data)
    for iteration in range(2):
        result += data + 3 * kept[::-1] + iteration
        kept[:] = np.roll(result, -1)
    slots += 1
    return {"result": result, "rows": slots}


def test_state_goes_from_row_to_row_whatever_the_batches(kernel, device):
    launches = [
        {"repeat": 2, "launches": [{"function": "mix"}, {"function": "keep"}]},
        {"function": "count", "threads": 1},
    ]
    step = kernel(
        STATE,
        outputs={"result": "like data", "rows": "int32"},
        state={"kept": "like data", "slots": "int32"},
        launches=launches,
        when="seq != 2",
        into="mixed",
        cpu=mixed,
    )
    streams = list("abaacab")
    for size in 1, 20, 700, 1500:  # a thread, a warp, a block, and launches in turns
        frames, kept = noise((len(streams), size), "uint32", seed=size), {}
        rows = run_as_batches([step], frames, streams, [1, 5, 1], device)
        for row, frame, stream in zip(rows, frames, streams, strict=True):
            if row["seq"] == 2:
                assert row["mixed"] is row["rows"] is None
                continue
            state = kept.setdefault(stream, (np.zeros_like(frame), np.zeros((), int)))
            expected = mixed(frame, *state)
            np.testing.assert_array_equal(row["mixed"], expected["result"])
            assert row["rows"] == expected["rows"]


TOGETHER = """
#include "parts/sum.cuh"
__device__ void blocks(int thread, int size, const int* data, int* sums) {
  int total = block_sum(thread < size ? data[thread] : 0);
  if (threadIdx.x == 0) sums[thread / 256] = total;
}
__device__ void add(int thread, const int* sums, int& result) { atomicAdd(&result, sums[thread]); }
"""
BLOCK_SUM = """
#pragma once
__device__ int block_sum(int value) {
  __shared__ int warps[8];
  for (int step = 16; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  for (int i = 1; i < 8; i++) value += warps[i];
  return value;
}
"""


def test_threads_work_together_on_the_gpu(kernel, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/sum.cuh").write_text(BLOCK_SUM)
    blocks = "(size + 255) // 256"
    launches = [
        {"function": "blocks", "threads": f"{blocks} * 256"},
        {"function": "add", "threads": blocks},
    ]
    step = kernel(TOGETHER, launches=launches, scratch={"sums": f"int32[{blocks}]"})
    for size in 5, 1000, 3001:
        frames = noise((3, size))
        rows = run_as_batches([step], frames, ["a"] * 3, [2, 1], "cuda")
        assert [row["kernel"] for row in rows] == frames.sum(axis=1).tolist()
    assert [file.name for file in files_of(sg.Pipeline(steps=[step]))] == ["mine.cu", "sum.cuh"]
    launches[0]["threads"] = "size"
    with pytest.raises(sg.Rejected, match=r"mine.cu:3: blocks uses .* multiple of 256, got 5"):
        run_once([step], noise(5), "cuda")


def test_a_function_without_thread_runs_once_on_the_gpu(kernel):
    source = """void mine(const uint8_t* data, int size, int* counts) {
      for (int i = 0; i < size; i++) counts[data[i]]++;
    }"""
    row = run_once([kernel(source, outputs={"counts": "int32[256]"})], noise((30, 20)), "cuda")
    assert row["counts"].tolist() == np.bincount(noise((30, 20)).ravel(), minlength=256).tolist()


def test_too_few_threads_for_the_input_are_refused_on_the_gpu(kernel):
    source = """void mine(int thread, const uint8_t* data, int* counts) {
      atomicAdd(&counts[data[thread]], 1);
    }"""
    step, image = kernel(source, outputs={"counts": "int32[256]"}), noise((30, 20))
    with pytest.raises(sg.Rejected, match="only 256 threads for its 600 items; set `threads`"):
        run_once([step], image, "cuda")
    step["kernel"]["threads"] = "size"
    counts = run_once([step], image, "cuda")["counts"]
    assert counts.tolist() == np.bincount(image.ravel(), minlength=256).tolist()


@pytest.mark.parametrize(
    "body",
    [
        "sums[thread] = data[thread] + data[thread + 4] + data[thread + 8];",
        "for (; thread < size; thread += threads) sums[thread % 4] += data[thread];",
    ],
)
def test_fewer_threads_may_cover_the_input_on_the_gpu(kernel, body):
    source = (
        f"void mine(int thread, int threads, int size, const uint8_t* data, int* sums) {{{body}}}"
    )
    row = run_once([kernel(source, outputs={"sums": "int32[4]"})], noise((3, 4)), "cuda")
    assert row["sums"].tolist() == noise((3, 4)).sum(axis=0).tolist()


@pytest.mark.parametrize("includes", ["", "#include <float.h>\n#include <cuda/std/limits>"])
def test_the_constants_of_c(kernel, includes):
    """NVRTC checks them, as the stand-in's compiler has its own."""
    single, double = np.finfo(np.float32), np.finfo(np.float64)
    known = {"M_PI": np.pi, "M_E": np.e, "M_SQRT2": np.sqrt(2), "M_LN2": np.log(2)}
    for prefix, info in ("FLT", single), ("DBL", double):
        known |= {f"{prefix}_MAX": info.max, f"{prefix}_MIN": info.tiny}
        known |= {f"{prefix}_EPSILON": info.eps}
    for name in "int8", "int16", "int32", "int64":
        known |= {f"{name.upper()}_MIN": np.iinfo(name).min}
        known |= {f"{u}{name}_max".upper(): np.iinfo(u + name).max for u in ("", "u")}
    tests = [f"{name} == {float(value)!r}" for name, value in known.items()]
    tests += "INFINITY > DBL_MAX", "NAN != NAN", "INT_MIN == INT32_MIN", "UINT_MAX + 1 == 0"
    lines = [includes, *(f"static_assert({test});" for test in tests), PLAIN]
    sg.Pipeline(steps=[kernel("\n".join(lines))])
    with pytest.raises(ValueError, match="static assertion failed"):
        sg.Pipeline(steps=[kernel(f"static_assert(M_PI == 3);\n{PLAIN}")])


def mistake(tmp_path, source, settings):
    (tmp_path / "mine.cu").write_text(source)
    settings = yaml.safe_load(f"{{file: mine.cu, {settings}}}")
    (tmp_path / "a.yaml").write_text(yaml.safe_dump({"steps": ["gray", {"kernel": settings}]}))
    with pytest.raises(sg.ConfigError) as raised:
        sg.Pipeline.load(tmp_path / "a.yaml")
    return str(raised.value).replace(f"{tmp_path}/", "")


PLAIN = "void mine(const float* data, float* result) {}"
PAIRS = "outputs: {pairs: {fields: {a: int32, b: int32}, capacity: 2}}"


@pytest.mark.parametrize(
    ("source", "settings", "said"),
    [
        ("\n\nvoid mine(int& result) {\n  result = nope;\n}", "", 'mine.cu:4: identifier "nope"'),
        ("void mine(int& result) {\n  result = 1\n}", "", 'mine.cu:3: expected a ";"'),
        ("void mine(int& result) {\n  if (1) {\n}", "", "a { before here is never closed"),
        ("void mine(\nint thred, int& result) {}", "", "mine.cu:2: 'thred' is in none of"),
        (
            "void mine(int thread, const float* in, float* out) {}",
            "",
            "data, height, iteration, res",
        ),
        (
            "void mine(float thread, int* result) {}",
            "outputs: {result: 'int32[2]'}",
            "mine.cu:1: thread must be `int thread`",
        ),
        ("void mine(int thread, int& result) {}", "", "set `threads`, such as `threads: size`"),
        ("void mine(int& result) { result = threadIdx.x; }", "", "uses threadIdx, which counts"),
        ("int mine(int& result) { return 1; }", "", "mine.cu:1: what mine returns would be lost"),
        (
            "void mine(int& result,\n  const float* data) {}",
            "inputs: {data: 'uint8[n]'}",
            "mine.cu:2: data is uint8[n], so it must be `const uint8_t* data`",
        ),
        ("void mine(float* data, int& result) {}", "", "must be `const float* data`"),
        ("void mine(int result) {}", "", "must be `int& result`"),
        ("struct P { int b, a; };\nvoid mine(Table<P> pairs) {}", PAIRS, "{ int a; int b; }"),
        ("struct P { int a, c; };\nvoid mine(Table<P> pairs) {}", PAIRS, 'no member "b"'),
        ("void mine(int* pairs) {}", PAIRS, "must be `Table<Item> pairs`"),
        ("void mine(int& result) { result = THREADS; }", "", '"THREADS" is undefined'),
        ('#include "common.cuh"', "", "mine.cu:1: there is no file common.cuh"),
        ("#include <vector>\n" + PLAIN, "", "mine.cu:1: "),
        ("__global__ " + PLAIN, "", "make it __device__"),
        ("void mine(int& result) { result = blockIdx.x; }", "", "take `int thread`"),
        ("void mine(int& result) { __syncwarp(); }", "threads: 8", "multiple of 32, got 8"),
        ("void main_(int& result) {}", "", "mine.cu has no function 'mine'"),
        ("void all(int& result) {}", "function: all", "so rename this one"),
        ("void mine(int) {}", "", "must be a type and a name"),
        ("void mine(int thread) {}", "", "needs `outputs`"),
        ("void mine(const uchar3* data, int& result) {}", "", "declare it under `inputs`"),
        (PLAIN, "parameters: {gain: 2}", "no function takes the parameter 'gain'"),
        (PLAIN, "state: {seen: int32}", "no function takes `int& seen`"),
        (PLAIN, "threads: widht", "did you mean 'width'"),
        (PLAIN, "outputs: {result: like date}", "did you mean 'data'"),
        (PLAIN, "inputs: {data: float32}, outputs: {data: float32}", "name it `result`"),
        (PLAIN, "launches: [{threads: 2}]", "needs either `function` or `launches`"),
        (PLAIN, "launches: [{function: mine, thread: 2}]", "did you mean 'threads'"),
        (PLAIN, "cpu: 'os.path:relpath'", "the function takes 'path'"),
        ("void mine(int n, int& result) {}", "parameters: {n: 0.5}", "n doesn't fit in int32"),
        ("void mine(int n, int& result) {}", "parameters: {n: [1]}", "takes `int n`"),
    ],
)
def test_a_mistake_is_found_with_the_config(source, settings, said, tmp_path):
    found = mistake(tmp_path, source, settings)
    assert found.startswith("a.yaml:") and said in found
    assert "generated" not in found and "static_assert" not in found


def test_without_a_twin_the_cpu_is_refused_and_auto_says_why(kernel, monkeypatch):
    def no_driver(*_):
        raise sg.DeviceError("there is no driver")

    step = kernel(INVERT, function="invert")
    with pytest.raises(ValueError, match=r"`device` is cpu, but the kernel mine\.cu needs a GPU"):
        sg.Pipeline(steps=[step], device="cpu")
    monkeypatch.setattr(choose, "_open_cuda", no_driver)
    with pytest.raises(sg.ConfigError, match=r"NumPy twin.*cpu, because there is no driver"):
        open_steps([step], "auto")


@pytest.mark.parametrize(
    ("twin", "error", "said"),
    [
        (lambda data: data[1:], sg.Error, r"result must be uint8\[4\]: its shape is \(3,\)"),
        (lambda data: None, sg.Error, "must return result, got None"),
        (lambda data: data.sort(), ValueError, "read-only"),
    ],
)
def test_a_twin_that_is_wrong_says_so(kernel, twin, error, said):
    with pytest.raises(error, match=said):
        run_once([kernel(INVERT, function="invert", cpu=twin)], noise(4), "cpu")


def test_a_row_that_the_twin_fails_on_costs_only_itself_and_leaves_no_state(kernel):
    def twin(value, total):
        total += value
        return total if value != 13 else {}["unlucky"]

    source = "void mine(int value, int& total, int& result) { result = total += value; }"
    step = kernel(source, inputs={"value": "int32"}, state={"total": "int32"}, cpu=twin)
    with open_steps([step], "cpu") as run:
        rows = run.columns({"value": [1, 13, 2, 13, 4], "stream": [*"aaaba"]})
        assert [row["kernel"] for row in rows] == [1, 3, 7]
        assert run({"value": 5}, stream="b")[0]["kernel"] == 5
        assert run.stats()["failed"] == 2


COUNTER = "void mine(int& total, int& result) { result = total += 1; }"


async def test_state_outlasts_a_restart_and_a_comment_but_not_new_code_on_the_gpu(kernel, tmp_path):
    def pipeline(source):
        step = kernel(source, state={"total": "int32"})
        return sg.Pipeline(steps=[step], state={"path": tmp_path / "state"}, device="cuda")

    async def count(engine):
        return (await engine.process({"value": 1}))[0]["kernel"]

    async with sg.Engine(pipeline(COUNTER)) as engine:
        assert [await count(engine), await count(engine)] == [1, 2]
    async with sg.Engine(pipeline(COUNTER)) as engine:
        assert await count(engine) == 3
        await engine.reload(pipeline(f"// It counts.\n{COUNTER}"))
        assert await count(engine) == 4
        changed = pipeline(COUNTER.replace("1", "10"))
        assert await count(engine) == 5  # the file alone changes nothing
        await engine.reload(changed)
        assert await count(engine) == 10


def test_check_compiles_without_a_gpu(tmp_path):
    (tmp_path / "good.cu").write_text(INVERT.replace("invert", "good"))
    (tmp_path / "bad.cu").write_text(INVERT.replace("invert", "bad").replace("255", "most"))
    for name in "good", "bad":
        (tmp_path / f"{name}.yaml").write_text(f"steps:\n  - kernel: {name}.cu\n")
    command = [sys.executable, "-m", "streamgpu", "check", *tmp_path.glob("*.yaml")]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode and "good.yaml: ok" in done.stdout and "needs a GPU" in done.stdout
    assert f'bad.yaml:2: kernel: {tmp_path}/bad.cu:2: identifier "most"' in done.stderr


def test_one_message_holds_a_thousand_streams(kernel, device):
    def twin(value, total):
        total += value
        return total

    source = "void mine(int value, int& total, int& result) { result = total += value; }"
    step = kernel(source, inputs={"value": "int32"}, state={"total": "int32"}, cpu=twin)
    keys, values = np.random.default_rng(0).integers(0, 1000, (2, 5000))
    with open_steps([step], device) as run:
        rows = run.columns({"stream": keys, "value": values})
    assert [row["kernel"] for row in rows] == pd.Series(values).groupby(keys).cumsum().tolist()
