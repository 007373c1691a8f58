from typing import Annotated

from pydantic import Field

from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Varying
from streamgpu.compiler.step import Step
from streamgpu.steps.boxes.table import read_boxes
from streamgpu.steps.boxes.tracker import Tracker


class Track(Step):
    """Follows each stream's boxes from row to row, and adds `id`, `vx`, `vy` and `age` to them.

    It takes any table with `x`, `y`, `width` and `height`, as from `blobs` or `nms`. Each track is
    expected to go on at its recent velocity, also while it is unseen, and boxes are matched to
    tracks nearest first. A box without a match starts a track, with its stream's next `id`, from 1.
    `vx` and `vy` are in pixels for each row that reaches the step, and `age` is the number of rows
    since the track began. Both back ends give identical results.

    ```yaml
    - blobs: {min_area: 400, into: cars}
    - track: {max_unseen: 15}
    ```
    """

    distance: Varying[Annotated[float, Field(gt=0, le=1e6)]] = 1
    """How far a box's corners may be from where they were expected, in widths and heights."""
    max_unseen: Varying[Annotated[int, Field(ge=0, le=1 << 24)]] = 10
    """For how many rows a track may go unseen."""
    per_class: bool = False
    """A box continues only a track of the same `label`."""
    capacity: int = Field(default=256, ge=1, le=1024)
    """The most tracks for one stream; the longest unseen make room. If a row has more boxes than
    this, the first are kept, and `<name>_overflow` is true."""

    def build(self, scope: Scope) -> None:
        table, length = read_boxes(scope)
        operation = Tracker(table.type, self.capacity, self.per_class).operation()
        result = scope.run(operation, table, length, distance=self.distance, gap=self.max_unseen)
        scope.write(result["result"], length=length)
