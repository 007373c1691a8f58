"""A field that records lack is null, so a misspelt name would silence an alert without a word."""

import logging

from streamgpu.engine.admitting.nulls import Key, NullTypes
from streamgpu.model.batch import Batch
from streamgpu.model.errors import suggest

log = logging.getLogger("streamgpu")

PATIENCE = 100  # rows, as the field may be one that only some senders have


class Absences:
    """Logs once each field that steps read and that no record has had. Threads may share it."""

    def __init__(self, nulls: NullTypes) -> None:
        self._nulls = nulls
        self._lacking: dict[Key, tuple[int, str, list[str]]] = {}
        """The rows so far, the field, and those that the last record had."""

    def note(self, key: Key, field: str, batch: Batch) -> None:
        rows = self._lacking.get(key, (0,))[0]
        if rows < PATIENCE and not self._nulls.has_had(key):
            self._lacking[key] = rows + batch.rows, field, list(batch.columns)
            if rows + batch.rows >= PATIENCE:
                self._tell(key)

    def close(self) -> None:
        for key, (rows, *_) in list(self._lacking.items()):
            if rows < PATIENCE and not self._nulls.has_had(key):
                self._tell(key)

    def _tell(self, key: Key) -> None:
        _, field, others = self._lacking[key]
        where = f" from {key[0]}" if key[0] else ""
        problem = f"steps read {field!r} as null, since no record{where} has had it"
        log.warning("%s; %s", problem, suggest(field, others))
