"""The answer to a request, as one side writes it and the other reads it."""

from collections.abc import Sequence

from streamgpu.model.batch import Batch
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.wire.decoder import Decoder
from streamgpu.wire.formats import REPLIERS, base64, find_writer, jpeg, pmt
from streamgpu.wire.formats.native import ErrorReply
from streamgpu.wire.parts import ERROR, OK, Part, from_name, to_name


def encode_reply(format: str, message: Message | None, error: str | None = None) -> list[Part]:
    """The one reply to a request: its surviving rows, perhaps none, or its error. Never raises."""
    replier = REPLIERS.get(format)
    if error is None:
        message = message or Message(Batch(0, {}))
        try:
            if replier:
                return replier.encode_reply(message)
            encoded = find_writer(format).encode(message, False)
            return [part for _, parts in encoded for part in parts] or [OK]
        except Exception as failure:  # the peer waits for ever unless it is answered
            error = str(failure)
    return replier.encode_error(error) if replier else [ERROR + from_name(error)]


def decode_reply(parts: Sequence[Part], decoder: Decoder) -> list[Message] | None:
    """The messages in a reply of any format, or None for `OK`.

    Raises `Rejected`, with the reason "error" if that is what the peer answered.
    """
    if len(parts) == 1 and parts[0] == OK:
        return None
    if len(parts) == 1 and parts[0][: len(ERROR)] == ERROR:
        raise Rejected("error", to_name(parts[0][len(ERROR) :]))
    if len(parts) % 2 == 0 and all(header[:2] == b'{"' for header in parts[::2]):
        return [decoder.decode(parts[at : at + 2]) for at in range(0, len(parts), 2)]
    for is_row in (jpeg.is_file, base64.is_file, pmt.is_pmt) if len(parts) > 1 else ():
        if all(map(is_row, parts)):
            return [decoder.decode([part]) for part in parts]
    try:
        message = decoder.decode(parts)
    except ErrorReply as error:
        raise Rejected("error", str(error)) from None
    # A result always has its stream, so a lone field can't be a result's.
    if len(parts) == 1 and list(message.batch.columns) == ["error"] and message.batch.rows:
        raise Rejected("error", to_name(message.batch.columns["error"].values[0]))
    return [message]
