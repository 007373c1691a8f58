from pathlib import Path
from typing import Annotated

import typer

from streamgpu.cli.terminal import counted, say
from streamgpu.model.errors import ConfigError


def check(configs: Annotated[list[Path], typer.Argument(help="YAML files.")]) -> None:
    """Validate configs, without a GPU or sockets."""
    from streamgpu.engine.pipeline import Pipeline

    mistakes = []
    for config in configs:
        try:
            pipeline = Pipeline.load(config)
        except ConfigError as error:
            mistakes.append(str(error))
            continue
        inputs, outputs = pipeline.inputs, pipeline.outputs
        steps = len(pipeline.steps) + sum(len(output.steps) for output in outputs)
        counts = map(counted, (len(inputs), steps, len(outputs)), ("input", "step", "output"))
        note = "" if inputs and outputs else "; `run` would need both inputs and outputs"
        say(f"{config}: ok ({', '.join(counts)}){note}")
    if mistakes:
        raise ConfigError("\n".join(mistakes))
