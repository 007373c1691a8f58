"""`streamgpu`, whose worker has one more step: `trip`, which a negative value makes fail."""

import os
import sys
import time
from pathlib import Path

from streamgpu.cli import main
from streamgpu.service.link import VARIABLE


def add_trip() -> None:
    from streamgpu import steps
    from streamgpu.compiler.operation import Kernels, Launch, Operation
    from streamgpu.compiler.scope import Scope
    from streamgpu.compiler.step import Step
    from streamgpu.model.schema import Array

    def hang(values: Array) -> Array:
        time.sleep(1e6 * (values < 0).any())
        return values.copy()

    class Trip(Step):
        """On the GPU it asserts, and on the CPU it hangs."""

        def build(self, scope: Scope) -> None:
            values, file = scope.read(), str(Path(__file__).with_name("trip.cu"))
            kernels = Kernels(file, (Launch("trip", 1, ("result", "input0")),), fused=False)
            scope.write(
                scope.run(Operation({"result": values.type}, hang, kernels), values)["result"]
            )

    steps.Trip = Trip
    steps.__all__.append("Trip")


def launch() -> None:
    if VARIABLE in os.environ:
        add_trip()
    sys.exit(main())


if __name__ == "__main__":
    launch()
