"""Small ONNX models, and pretrained ones from the model hub."""

import os

import numpy as np
import pytest
from onnx import helper, numpy_helper, save

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def write_onnx(path, nodes, inputs, outputs, **constants):
    """`nodes` are (operator, inputs, output); `inputs` and `outputs` have (dtype, shape)."""

    def ports(listed):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), shape)
            for name, (t, shape) in listed.items()
        ]

    made = [helper.make_node(operator, given, [result]) for operator, given, result in nodes]
    weights = [numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items()]
    graph = helper.make_graph(made, "test", ports(inputs), ports(outputs), weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path


def write_identity(path, shape, dtype="float32"):
    port = dtype, shape
    return write_onnx(path, [("Identity", ["image"], "same")], {"image": port}, {"same": port})


def pretrained_resnet():
    """timm's ResNet-18, for ImageNet. `STREAMGPU_TEST_RESNET` may name a copy of its file."""
    torch = pytest.importorskip("torch")
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        file = os.environ.get("STREAMGPU_TEST_RESNET")
        file = file or hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model hub can't be reached: {error}")
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self, before, after):
            super().__init__()
            stride = after // before
            self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
            self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
            self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
            shrink = nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)
            self.downsample = nn.Sequential(*shrink * (stride - 1))

        def forward(self, x):
            return (
                self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)
            ).relu()

    layers = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)}
    layers |= {"relu": nn.ReLU(), "pool": nn.MaxPool2d(3, 2, 1)}
    for i, width in enumerate([64, 128, 256, 512], 1):
        layers[f"layer{i}"] = nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
    layers |= {"mean": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    network = nn.Sequential()
    for name, layer in layers.items():
        network.add_module(name, layer)
    network.load_state_dict(load_file(file))
    return network.eval()


def pretrained_detr():
    """DETR for COCO, its processor, and its folder, which `STREAMGPU_TEST_DETR` may name."""
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers", "5")
    from examples import export_detr

    try:
        folder = os.environ.get("STREAMGPU_TEST_DETR") or export_detr.download()
    except OSError as error:
        pytest.skip(f"the model hub can't be reached: {error}")
    return export_detr.load(folder), transformers.AutoImageProcessor.from_pretrained(folder), folder


def export(network, path, *samples, is_dynamic=True):
    import torch

    rows = torch.export.Dim("rows", max=256)
    shapes = [{0: rows}] * len(samples) if is_dynamic else None
    torch.export.save(torch.export.export(network, samples, dynamic_shapes=shapes), path)
    return path
