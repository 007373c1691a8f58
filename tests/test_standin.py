"""The stand-in driver gives right answers to right programs, and wrong answers to wrong ones."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.standin import build, device
from tests.standin import driver as cuda

SOURCE = r"""
using i64 = long long;
constexpr int THREADS = 128;
constexpr unsigned ALL = 0xffffffff;

template <bool BARRIER> void reverse(i64* data) {
    __shared__ i64 tile[THREADS];
    data += blockIdx.x * THREADS;
    tile[threadIdx.x] = data[threadIdx.x];
    if (BARRIER) __syncthreads();
    data[threadIdx.x] = tile[THREADS - 1 - threadIdx.x];
}
extern "C" __global__ void __launch_bounds__(THREADS) with_barrier(i64* x) { reverse<true>(x); }
extern "C" __global__ void without_barrier(i64* x) { reverse<false>(x); }

extern "C" __global__ void unwritten_shared(i64* data) {
    __shared__ i64 total;
    data[blockIdx.x] = atomicAdd((unsigned long long*)&total, 1);
}

struct Arguments { i64* data; i64 count; };
extern "C" __global__ void scaled_sum(const __grid_constant__ Arguments a, double scale) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    double sum = i < a.count ? a.data[i] * scale : 0;
    for (int delta = 16; delta; delta /= 2) sum += __shfl_down_sync(ALL, sum, delta);
    if (i % 32 == 0) atomicAdd((unsigned long long*)&a.data[a.count], i64(sum));
}

extern "C" __global__ void meet(i64* data) {
    const int t = threadIdx.x;
    if (t >= 40) return;
    data += 6 * t;
    data[0] = __syncthreads_count(t % 2);
    data[1] = __ballot_sync(ALL, t % 2);
    data[2] = __shfl_up_sync(ALL, t, 1, 8);
    data[3] = __shfl_xor_sync(ALL, i64(t) << 32, 1);
    data[4] = t % 2 ? __shfl_sync(0xaaaaaaaa, t, 3) : __shfl_sync(0x55555555, t, 2);
    data[5] = __all_sync(ALL, t > 0);
}

extern "C" __global__ void place(i64* data) {
    const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    data[block * blockDim.x * blockDim.y * blockDim.z + thread] += 1;
}

extern "C" __global__ void deadlock(i64*) { threadIdx.x ? __syncthreads() : __syncwarp(); }
extern "C" __global__ void trap(i64*) { __syncthreads(); __trap(); }
extern "C" __global__ void misaligned(i64* data) { *(uint4*)(data + 1) = make_uint4(1, 2, 3, 4); }
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build.compile_image(SOURCE, tmp_path_factory.mktemp("standin"))


@pytest.fixture(autouse=True)
def context():
    cuda.init()
    context = cuda.Device(0).retain_primary_context()
    context.push()
    yield context
    device.clear_fault()
    context.pop()


@pytest.fixture
def run(image):
    def run(name, data, grid=(1,), block=(128, 1, 1), formats="", args=()):
        data = np.array(data, np.int64)
        stream, memory = cuda.Stream(1), cuda.mem_alloc(data.nbytes)
        kernel = cuda.module_from_buffer(image).get_function(name).prepare("P" + formats)
        cuda.memcpy_htod_async(memory, data, stream)
        kernel.prepared_async_call(grid, block, stream, memory, *args)
        cuda.memcpy_dtoh_async(data, memory, stream)
        return data

    return run


def pinned(value):
    array = cuda.pagelocked_empty(4, np.int64)
    array[:] = value
    return array


@pytest.mark.parametrize(("name", "right"), [("with_barrier", True), ("without_barrier", False)])
def test_shared_memory_needs_a_barrier(run, name, right):
    data = np.arange(3 * 128).reshape(3, 128)
    assert np.array_equal(run(name, data, grid=(3,)), data[:, ::-1]) == right


def test_shared_memory_is_poisoned_for_each_block(run):
    assert run("unwritten_shared", [0, 0], (2,), (1, 1, 1)).tobytes() == b"\xcd" * 16


def test_shuffles_and_atomics_sum_with_a_struct_parameter(run):
    result = run("scaled_sum", [*range(1000), 0], grid=(8,), formats="qd", args=(1000, 2.0))
    assert result[-1] == 2 * sum(range(1000))


def test_threads_meet_without_those_that_exited(run):
    count, ballot, up, swapped, halves, everyone = run("meet", np.zeros((40, 6))).T
    t = np.arange(40)
    assert (count == 20).all()
    assert (ballot == np.where(t < 32, 0xAAAAAAAA, 0xAA)).all()
    assert (up == np.where(t % 8, t - 1, t)).all()
    assert (swapped == (t ^ 1) << 32).all()
    assert (halves == t // 32 * 32 + 2 + t % 2).all()
    assert (everyone == (t >= 32)).all()


def test_each_thread_of_a_three_dimensional_grid_runs_once(run):
    assert (run("place", np.zeros(24 * 105), (2, 3, 4), (7, 5, 3)) == 1).all()


@pytest.mark.parametrize("name", ["deadlock", "trap", "misaligned"])
def test_a_fault_sticks_until_cleared(run, name):
    with pytest.raises(cuda.Error, match=f"{name}: {name}"):
        run(name, [0] * 4)
    with pytest.raises(cuda.Error, match=name):
        cuda.mem_alloc(8)
    device.clear_fault()
    assert run("with_barrier", range(128))[0] == 127


@pytest.mark.parametrize("waits", [True, False])
def test_another_cuda_stream_needs_an_event(waits):
    upload, download, memory = cuda.Stream(1), cuda.Stream(1), cuda.mem_alloc(32)
    source, result = pinned(7), pinned(0)
    cuda.memcpy_htod_async(memory, source, upload)
    uploaded = cuda.Event().record(upload)
    if waits:
        download.wait_for_event(uploaded)
    # Neither later work nor a later record is part of that wait.
    cuda.memset_d8_async(memory, 0, 32, upload)
    uploaded.record(upload)
    cuda.memcpy_dtoh_async(result, memory, download)
    assert not result.any()
    download.synchronize()
    assert (result == 7).all() == waits


@pytest.mark.parametrize(("make", "arrives"), [(pinned, 8), (lambda x: np.full(4, x), 7)])
def test_early_reuse_spoils_a_pinned_source_but_not_a_pageable_one(make, arrives):
    stream, memory, source, result = cuda.Stream(1), cuda.mem_alloc(32), make(7), pinned(0)
    cuda.memcpy_htod_async(memory, source, stream)
    source[:] = 8
    cuda.memcpy_dtoh_async(result, memory, stream)
    done = cuda.Event().record(stream)
    assert [done.query(), done.query()] == [False, True]
    assert (result == arrives).all()


def test_threads_share_the_device(run, context):
    def work(start):
        with pytest.raises(cuda.LogicError, match="context"):
            cuda.Stream()
        context.push()
        try:
            return run("with_barrier", start + np.arange(128 * 20), grid=(20,))[127]
        finally:
            context.pop()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(60))) == list(range(60))


def test_free_finishes_queued_work_and_is_counted():
    memory, result = cuda.mem_alloc(32), pinned(0)
    cuda.memcpy_dtoh_async(result, memory, cuda.Stream(1))
    address = int(memory)
    assert address % 256 == 0
    assert device.device_bytes >= 32
    memory.free()
    assert result.tobytes() == b"\xcd" * 32
    assert address not in device.memory.blocks()


@pytest.mark.parametrize(
    "launch",
    [{"grid": (0,)}, {"block": (256, 1, 1)}, {"formats": "q", "args": (1,)}],
    ids=["empty grid", "past the launch bounds", "extra parameter"],
)
def test_bad_launches_are_refused(run, launch):
    with pytest.raises(cuda.LogicError, match="invalid argument"):
        run("with_barrier", range(256), **launch)


def test_bad_copies_are_refused():
    memory = cuda.mem_alloc(32)
    with pytest.raises(cuda.LogicError, match="no allocation holds"):
        cuda.memcpy_htod_async(int(memory) + 1, pinned(0))
    with pytest.raises(ValueError, match="not contiguous"):
        cuda.memcpy_htod_async(memory, pinned(0)[::2])
