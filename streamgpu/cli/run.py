import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamgpu.backends.cuda.early import start_driver
from streamgpu.cli.terminal import start_log
from streamgpu.model.errors import ConfigError, Error

if TYPE_CHECKING:
    from streamgpu.service.access import Access
    from streamgpu.service.configs import Configs

log = logging.getLogger("streamgpu")


def run(
    configs: Annotated[list[Path], typer.Argument(help="A YAML file for each pipeline.")],
    device: Annotated[
        str | None, typer.Option(help="auto, cpu, cuda or cuda:N, in place of the configs' own.")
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
        float, typer.Option(min=0.1, help="Seconds after which a worker that hangs is replaced.")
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
        from streamgpu.service.access import Access
        from streamgpu.service.configs import Configs

        files = Configs(configs, device)
        access = Access(http, _token(token_file), http_name or ()) if http else None
        raise typer.Exit(asyncio.run(_supervise(files, access, watchdog, watch)))
    except Error as error:
        if log_format != "json":
            raise
        log.error("%s", error)
        raise typer.Exit(1) from None


async def _supervise(
    configs: "Configs", access: "Access | None", watchdog: float, watch: bool
) -> int:
    from streamgpu.service.supervisor import Supervisor

    supervisor = Supervisor(configs, watchdog)
    supervisor.listen_to_signals()
    if not access:
        return await supervisor.run(watch=watch)
    from streamgpu.service.http import serving  # aiohttp takes long to import

    async with serving(supervisor, access):
        log.info("the live page is at %s", access.url)
        return await supervisor.run(watch=watch)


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
