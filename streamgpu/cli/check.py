from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from streamgpu.cli.terminal import counted, say
from streamgpu.model.errors import ConfigError


def check(
    configs: Annotated[list[Path], typer.Argument(help="YAML files.")],
    shards: Annotated[
        int | None,
        typer.Option(min=1, max=4096, metavar="N", help="Show how N shards share the addresses."),
    ] = None,
) -> None:
    """Validate configs and compile their kernels, without a GPU or sockets."""
    from streamgpu.backends.choose import can_compile
    from streamgpu.engine.config.outline import all_steps
    from streamgpu.engine.config.pipeline import Pipeline
    from streamgpu.engine.config.sharding import Shardable, addresses, doubt_about
    from streamgpu.engine.config.shards import owner

    mistakes = []
    for config in configs:
        try:
            pipeline = (Shardable if shards else Pipeline).load(config)
        except ConfigError as error:
            mistakes.append(str(error))
            continue
        inputs, steps, outputs = pipeline.inputs, all_steps(pipeline), pipeline.outputs
        counts = map(counted, map(len, (inputs, steps, outputs)), ("input", "step", "output"))
        note = "" if inputs and outputs else "; `run` would need both inputs and outputs"
        if any(step.own_source() for step in steps) and not can_compile():
            note += "; kernels weren't compiled, which needs streamgpu's `cuda` extra"
        if any(step.why_gpu() for step in steps):
            note += "; it needs a GPU"
        say(f"{config}: ok ({', '.join(counts)}){note}")
        if shards:
            shares = Counter(owner(address, shards) for address in addresses(pipeline))
            say(
                *(
                    f"  shard {i}/{shards}: {shares[i]:,} of {shares.total():,}"
                    for i in range(shards)
                )
            )
            if doubt := doubt_about(pipeline):
                say(f"  {doubt}")
    if mistakes:
        raise ConfigError("\n".join(mistakes))
