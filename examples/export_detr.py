"""Downloads DETR, a detector of COCO's classes (Apache-2.0), and exports it for `infer`.

pip install torch 'transformers>=5' onnx
python examples/export_detr.py configs/detr.onnx
"""

import re
import sys

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

HEIGHT, WIDTH = 320, 480
# Its file has the names of timm's backbone. With these, transformers' own will do.
RENAMED = {
    r"conv_encoder\.model\.(conv|bn)1": r"model.embedder.embedder.\1",
    r"conv_encoder\.model\.layer(\d)": lambda m: f"model.encoder.stages.{int(m[1]) - 1}.layers",
    r"(conv|bn)(\d)": lambda m: f"layer.{int(m[2]) - 1}.{m[1]}",
    r"downsample\.0": "shortcut.conv",
    r"downsample\.1": "shortcut.bn",
    r"\.conv\.": ".convolution.",
    r"\.bn\.": ".normalization.",
    r"out_proj": "o_proj",
    r"\.fc": ".mlp.fc",
}


def download():
    return snapshot_download("facebook/detr-resnet-50", allow_patterns=["*.json", "*.safetensors"])


def load(folder):
    weights = load_file(f"{folder}/model.safetensors")
    for old, new in RENAMED.items():
        weights = {re.sub(old, new, name): tensor for name, tensor in weights.items()}
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    network = transformers.DetrForObjectDetection(config)
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network.eval()


class Detector(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, image):
        outputs = self.network(image)
        return outputs.logits, outputs.pred_boxes


def export(network, path):
    sample = (torch.zeros(1, 3, HEIGHT, WIDTH),)
    ports = {"input_names": ["image"], "output_names": ["logits", "pred_boxes"]}
    torch.onnx.export(Detector(network).eval(), sample, path, dynamo=False, **ports)


if __name__ == "__main__":
    export(load(download()), sys.argv[1] if sys.argv[1:] else "detr.onnx")
