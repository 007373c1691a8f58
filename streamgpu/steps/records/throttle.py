from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Duration, Varying
from streamgpu.compiler.step import Step
from streamgpu.steps.records.alerting import ALERTING, HOLDS


class Throttle(Step):
    """Keeps a stream's first row, and then the next that is at least so much later in event time.

    The others are counted as filtered. So that one wild time doesn't silence the stream, a row is
    kept too if it is earlier by `every`, and by at least 10 minutes.

    ```yaml
    - throttle: 10s
    ```
    """

    main = "every"

    every: Varying[Duration]
    """The least time between two rows that are kept."""

    def reads(self, column: str) -> tuple[str, ...]:
        return ("time",)

    def writes(self, column: str) -> tuple[str, ...]:
        return ()

    def build(self, scope: Scope) -> None:
        times = scope.read("time")
        always = scope.compute(f"uint8({HOLDS})", time=times)
        scope.keep(scope.run(ALERTING, always, times, wait=0, repeat=self.every)["is_news"])
