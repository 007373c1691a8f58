"""`streamgpu demo`: simulated cameras, the real daemon, and a scoreboard of its results."""

import signal
import threading
import time
from contextlib import suppress
from typing import Annotated

import typer

from streamgpu.cli.terminal import counted, say
from streamgpu.model.errors import Error

_FIRST_RESULT = 60  # seconds, as kernels may have to compile


def demo(
    seconds: Annotated[float, typer.Option(min=0.5, help="How long to run.")] = 10,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Find motion in four simulated cameras, with the real daemon."""
    from streamgpu.cli.demo.cameras import HEIGHT, NAMES, RATE, WIDTH, filming
    from streamgpu.cli.demo.daemon import Daemon
    from streamgpu.cli.demo.scoreboard import Scoreboard
    from streamgpu.client import Subscriber

    stopping, signals = _on_signal()
    with Daemon(device) as daemon:
        chosen = daemon.wait_until_ready(stopping)
        if stopping.is_set():
            raise typer.Exit(128 + signals[0])
        if "because" not in chosen:
            chosen += ", as auto prefers a GPU" if device == "auto" else ", as --device asks"
        say(
            f"cameras  {len(NAMES)} of {WIDTH}x{HEIGHT} at {RATE} frames/s, to {daemon.input}",
            f"daemon   configs/motion.yaml, publishing JSON at {daemon.output}",
            f"device   {chosen}",
            "",
        )
        with Subscriber(daemon.output) as results, filming(daemon.input), Scoreboard() as board:
            give_up = time.monotonic() + _FIRST_RESULT
            while board.elapsed < seconds and not stopping.is_set():
                if not board.elapsed and time.monotonic() > give_up:
                    break
                with suppress(TimeoutError):
                    board.add(results.receive(timeout=0.1))
                board.show()
                if not stopping.is_set():
                    daemon.check()
    found = f"{counted(board.detections, 'detection')} in {counted(board.frames, 'frame')}"
    say("", found, *daemon.report())
    if stopping.is_set():
        raise typer.Exit(128 + signals[0])
    if not board.detections:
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
