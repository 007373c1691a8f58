from pathlib import Path
from typing import Annotated

import typer

from streamgpu.cli.options import Device
from streamgpu.cli.terminal import counted, quiet_opencv, say
from streamgpu.model.errors import Error

_MARK = ".test"


def test(
    configs: Annotated[list[Path], typer.Argument(help="NAME.yaml has cases in NAME.test.yaml.")],
    device: Device = None,
) -> None:
    """Run the cases that are written beside configs, without sockets."""
    quiet_opencv()
    from streamgpu.cli.cases import Cases
    from streamgpu.engine.config.loading import load_config
    from streamgpu.engine.config.pipeline import Pipeline

    passed = failed = 0
    for config in dict.fromkeys(path.with_stem(path.stem.removesuffix(_MARK)) for path in configs):
        pipeline, beside = Pipeline.load(config), config.with_stem(config.stem + _MARK)
        if not beside.exists():
            say(f"{config}: no cases, as there is no {beside.name}")
            continue
        for case in load_config(Cases, beside).cases:
            try:
                problems = case.problems(pipeline, device)
            except Error as error:
                problems = [str(error)]
            verdict = f"{'FAILED' if problems else 'ok':6}  {config}: {case.name}"
            say(verdict, *(f"          {problem}" for problem in problems))
            passed, failed = passed + (not problems), failed + bool(problems)
    if failed or not passed:
        raise Error(
            f"{failed} of {counted(passed + failed, 'case')} failed" if failed else "no case ran"
        )
    say(f"{counted(passed, 'case')} passed")
