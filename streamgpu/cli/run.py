import logging
import os
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamgpu.backends.cuda.early import start_driver
from streamgpu.cli.options import duration
from streamgpu.cli.terminal import start_log
from streamgpu.model.errors import ConfigError, Error

if TYPE_CHECKING:
    from streamgpu.service.access import Access
    from streamgpu.service.cluster.driver import Driver
    from streamgpu.service.machine import Machine

log = logging.getLogger("streamgpu")


def run(
    configs: Annotated[list[Path], typer.Argument(help="A YAML file for each pipeline.")],
    device: Annotated[
        str | None,
        typer.Option(
            help="auto, cpu, cuda or cuda:N, in place of the configs' own. "
            "cuda:all, or a list such as cuda:0,cuda:1, runs a shard on each."
        ),
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Serve share I of N of the inputs' addresses, from 0."),
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run shards on this Ray cluster: HOST:PORT or auto."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=4096, metavar="N", help="With --ray: how many shards, a GPU each."),
    ] = None,
    http: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve the live page, health, /stats and /metrics."),
    ] = None,
    http_name: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A host name of HTTP's. Repeatable.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(help="Holds HTTP's token. Default: $STREAMGPU_TOKEN.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Reload a config when it changes, as on SIGHUP.")
    ] = False,
    watchdog: Annotated[
        float, duration("A worker that hangs for this long is replaced.", least=0.1)
    ] = 30,
    log_format: Annotated[
        Literal["text", "json"], typer.Option("--log", help="json is a map on each line.")
    ] = "text",
) -> None:
    """Serve pipelines until SIGTERM or Ctrl-C, and then drain them."""
    import asyncio

    from streamgpu.service.child import become_worker

    start_log(as_json=log_format == "json")
    try:
        if descriptors := become_worker():
            if device != "cpu":
                start_driver()
            from streamgpu.service.worker import Worker

            return asyncio.run(Worker().serve(*descriptors))
        from streamgpu.engine.config.shards import Shard
        from streamgpu.service.access import Access
        from streamgpu.service.configs import Configs
        from streamgpu.service.machine import Machine
        from streamgpu.service.post import Post

        if (ray is None) != (workers is None):
            raise ConfigError("--ray and --workers go together")
        post = Post(None if shard is None else Shard.parse(shard))
        files = Configs([path.absolute() for path in configs] if workers else configs, device)
        access = Access(http, _token(token_file), http_name or ()) if http else None
        host = (
            _driver()(ray or "", workers, files, post, watchdog, log_format)
            if workers
            else Machine(files, post, watchdog)
        )
        raise typer.Exit(asyncio.run(_supervise(host, access, watch)))
    except Error as error:
        if log_format != "json":
            raise
        log.error("%s", error)
        raise typer.Exit(1) from None


def _driver() -> "type[Driver]":
    if not find_spec("ray"):
        raise ConfigError("--ray needs streamgpu's `ray` extra, here and on every node")
    from streamgpu.service.cluster.driver import Driver

    return Driver


async def _supervise(host: "Machine | Driver", access: "Access | None", watch: bool) -> int:
    from streamgpu.service.daemon import Daemon

    async with AsyncExitStack() as stack:
        stack.push_async_callback(host.close)
        host.staff(daemon := Daemon())
        if access:
            from streamgpu.service.http import serving  # aiohttp takes long to import

            await stack.enter_async_context(serving(daemon, access))
            log.info("the live page is at %s", access.url)
        return await daemon.run(watch=watch)


def _token(file: Path | None) -> str:
    from streamgpu.service.access import TOKEN_VARIABLE

    if not file:
        return os.environ.get(TOKEN_VARIABLE, "").strip()
    try:
        token = file.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise ConfigError(f"can't read {file}: {error.strerror}") from None
    if not token:
        raise ConfigError(f"{file} is empty; write a long random token in it")
    return token
