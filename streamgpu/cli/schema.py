import json

from streamgpu.cli.terminal import say


def schema() -> None:
    """Print the JSON Schema of configs, for an editor to complete and check them."""
    from streamgpu.engine.config.json_schema import config_schema

    say(*json.dumps(config_schema(), indent=1).splitlines())
