"""`streamgpu demo`: simulated senders, the real daemon, and a scoreboard of its results."""

import signal
import threading
import time
from contextlib import suppress
from typing import Annotated, Literal

import typer

from streamgpu.cli.terminal import say
from streamgpu.model.errors import Error

_FIRST_RESULT = 60  # seconds, as kernels may have to compile


def demo(
    scene: Annotated[
        Literal["cameras", "sensors"], typer.Argument(help="What to simulate.")
    ] = "cameras",
    seconds: Annotated[float, typer.Option(min=0.5, help="How long to run.")] = 10,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Find motion in simulated cameras, or watch simulated sensors, with the real daemon."""
    from streamgpu.cli.demo import camera_board, cameras, sensor_board, sensors
    from streamgpu.cli.demo.daemon import Daemon
    from streamgpu.client import Subscriber

    senders = cameras if scene == "cameras" else sensors
    board = camera_board.CameraBoard() if scene == "cameras" else sensor_board.SensorBoard()
    stopping, signals = _on_signal()
    with Daemon(senders.CONFIG, senders.ENDS, device) as daemon:
        chosen = daemon.wait_until_ready(stopping)
        if stopping.is_set():
            raise typer.Exit(128 + signals[0])
        if "because" not in chosen:
            chosen += ", as auto prefers a GPU" if device == "auto" else ", as --device asks"
        say(
            f"{scene}  {senders.ABOUT}, to {daemon.input}",
            f"daemon   configs/{senders.CONFIG}, publishing JSON at {' and '.join(daemon.outputs)}",
            f"device   {chosen}",
            f"live     {daemon.page}",
            "",
        )
        with Subscriber(daemon.outputs) as results, senders.sending(daemon.input), board:
            give_up = time.monotonic() + _FIRST_RESULT
            while board.elapsed < seconds and not stopping.is_set():
                if not board.elapsed and time.monotonic() > give_up:
                    break
                with suppress(TimeoutError):
                    board.add(results.receive(timeout=0.1))
                board.show()
                if not stopping.is_set():
                    daemon.check()
    say("", board.totals(), *daemon.report())
    if stopping.is_set():
        raise typer.Exit(128 + signals[0])
    if not board.findings:
        raise Error("nothing was detected; `streamgpu doctor` checks the installation")


def _on_signal() -> tuple[threading.Event, list[int]]:
    """A flag and the signals so far, as an exception could cut short stopping the daemon."""
    stopping, signals = threading.Event(), []

    def note(number: int, _: object) -> None:
        signals.append(number)
        stopping.set()

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, note)
    return stopping, signals
