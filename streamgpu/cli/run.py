from pathlib import Path
from typing import Annotated

import typer

from streamgpu.backends.cuda.early import start_driver


def run(
    configs: Annotated[list[Path], typer.Argument(help="A YAML file for each pipeline.")],
    device: Annotated[
        str | None, typer.Option(help="auto, cpu, cuda or cuda:N, in place of the configs' own.")
    ] = None,
    http: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /healthz, /readyz and /stats.")
    ] = None,
) -> None:
    """Serve pipelines until SIGTERM or Ctrl-C, and then drain them."""
    if device != "cpu":
        start_driver()
    import asyncio

    from streamgpu.engine.pipeline import Pipeline
    from streamgpu.model.errors import ConfigError
    from streamgpu.service.daemon import serve

    pipelines = [Pipeline.load(config) for config in configs]
    for config, pipeline in zip(configs, pipelines, strict=True):
        if not pipeline.inputs or not pipeline.outputs:
            raise ConfigError(f"{config}: a daemon needs both `inputs` and `outputs`")
    asyncio.run(serve(pipelines, device, http))
