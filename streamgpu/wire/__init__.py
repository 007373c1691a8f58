"""Bytes to messages and back. Each format is a file in `formats/`; the rest is what they share."""

from streamgpu.wire.decoder import INPUT_FORMATS, Decoder
from streamgpu.wire.encoder import BATCH_FORMATS, OUTPUT_FORMATS, encode, encode_reply
from streamgpu.wire.parts import Part

__all__ = [
    "BATCH_FORMATS",
    "INPUT_FORMATS",
    "OUTPUT_FORMATS",
    "Decoder",
    "Part",
    "encode",
    "encode_reply",
]
