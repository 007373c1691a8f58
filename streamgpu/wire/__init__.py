"""Bytes to messages and back.

`Decoder` and `encode` choose a file of `formats/`, which builds on those of `encodings/`.
`joining/` decodes waiting messages as one, and `files/` reads and writes files. The rest is shared.
"""

from streamgpu.wire.decoder import Decoder
from streamgpu.wire.encoder import BATCH_FORMATS, encode
from streamgpu.wire.parts import Part
from streamgpu.wire.replies import encode_reply

__all__ = ["BATCH_FORMATS", "Decoder", "Part", "encode", "encode_reply"]
