"""Fusion changes the number of kernels, and never a result."""

import numpy as np
import pytest

import streamgpu as sg
from streamgpu.compiler.buffers import assign_buffers
from streamgpu.compiler.fusion import fuse
from streamgpu.compiler.plan import make_plan
from streamgpu.compiler.route import Target, make_route
from streamgpu.compiler.source import write_source
from streamgpu.model.schema import Tensor
from tests.steps.running import noise, open_steps, run_once

CAMERAS = ["gray", {"gaussian": 5}, {"resize": {"width": 640, "height": 360, "method": "area"}}]
MOTION = ["gray", {"gaussian": 5}, {"background": {"into": "mask"}}, {"open": 3}, "blobs"]
CHAINS = {
    "cameras": ["gray", {"gaussian": 5}, {"resize": {"width": 67, "height": 31, "method": "area"}}],
    "cropped": [{"gaussian": 7}, {"crop": {"x": 5, "y": 9}}, {"erode": 4}, {"expr": "255 - data"}],
    "grown": [{"dilate": 3}, {"resize": {"width": 290, "method": "cubic"}}, {"gaussian": 3}],
    "shrunk": [{"gaussian": 9}, {"resize": {"width": 9, "height": 5, "method": "area"}}, "close"],
    "long": [{"gaussian": 11}, {"open": 7}, {"gaussian": 15}, {"close": 9}, {"threshold": 127}],
}


def plan_for(steps, shape=(1080, 1920, 3), send=None):
    route = make_route(sg.Pipeline(steps=steps).steps, [Target("out", send=send)])
    schema = ("seq", Tensor.of("int64"), False), ("data", Tensor.of("uint8", *shape), False)
    return make_plan(route, schema)


@pytest.mark.parametrize("name", CHAINS)
def test_fused_equals_step_by_step(name):
    image = unfused = noise((93, 201, 3))
    for step in CHAINS[name]:
        unfused = run_once([step], unfused, "cuda")["data"]
    assert np.array_equal(run_once(CHAINS[name], image, "cuda")["data"], unfused)


def test_branches_that_meet_again(device):
    steps = [
        {"gaussian": {"column": "data", "size": 3, "into": "fine"}},
        {"gaussian": {"column": "data", "size": 9, "into": "coarse"}},
        {"expr": "edges = abs(fine - coarse)"},
        {"stats": "sum"},
    ]
    image = noise((50, 140))
    fine, coarse = (run_once([{"gaussian": n}], image, "cpu")["data"].astype(int) for n in (3, 9))
    assert run_once(steps, image, device)["edges_sum"] == np.abs(fine - coarse).sum()
    with open_steps(steps, device, send=["fine", "edges"]) as run:
        [row] = run(image)
    assert np.array_equal(row["fine"], fine)
    assert np.array_equal(row["edges"], np.abs(fine - coarse))


def test_the_camera_workload_is_one_kernel():
    [only] = fuse(plan_for(CAMERAS))
    assert (only.steps, len(only.kernels.launches)) == (["gray", "gaussian", "resize"], 1)


def test_motion_stores_only_its_mask():
    passes = fuse(plan_for(MOTION))
    assert [p.steps for p in passes] == [["gray", "gaussian", "background"], ["open", "blobs"]]


def test_unused_columns_cost_nothing():
    plan = plan_for([{"gaussian": {"into": "unused"}}, {"gray": {"column": "data"}}])
    assert [p.steps for p in fuse(plan)] == [["gray"]]
    assert not plan_for(["gray"], send=("seq",)).inputs


def test_buffers_are_reused():
    plan = plan_for([{"gaussian": 101}] * 6, shape=(512, 512))
    passes = fuse(plan)
    assert len(passes) >= 6
    assert len(assign_buffers(plan, passes).sizes) <= 3


def test_one_kernel_serves_every_size():
    small, large = (fuse(plan_for(MOTION, shape)) for shape in ((31, 47, 3), (2160, 3840, 3)))
    assert [write_source(p).text for p in small] == [write_source(p).text for p in large]
