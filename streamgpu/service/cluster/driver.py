"""Joins a Ray cluster, and asks it for an actor for each shard."""

import asyncio
import io
import logging
import re
import socket
import sys
from dataclasses import replace

import ray
from ray.exceptions import RayError

from streamgpu.engine.config.pipeline import Pipeline, check_device
from streamgpu.engine.config.sharding import Movable, share_of
from streamgpu.engine.saving.checkpoint import CheckpointFile
from streamgpu.model.errors import ConfigError, Error
from streamgpu.service.cluster.actor import Actor
from streamgpu.service.cluster.remote import Remote
from streamgpu.service.configs import Configs
from streamgpu.service.daemon import Daemon
from streamgpu.service.loader import load_whole
from streamgpu.service.post import Post

log = logging.getLogger("streamgpu")

_ADDRESS = re.compile(r"auto|\[?(?P<host>[^/]+?)\]?:(?P<port>\d{1,5})")
_PATIENCE = 10  # seconds, for the head to accept a connection


class Driver:
    """Making it checks the configs and takes their checkpoints, before it troubles the cluster."""

    def __init__(
        self, address: str, workers: int, configs: Configs, post: Post, watchdog: float, logs: str
    ) -> None:
        if not (head := _ADDRESS.fullmatch(address)) or int(head["port"] or 0) > 65535:
            raise ConfigError(f"--ray must be the head's HOST:PORT, or auto; got {address!r}")
        files = zip(configs.paths, configs.texts, strict=True)
        pipelines = [load_whole(Movable, path, text) for path, text in files]
        device = _device({check_device(configs.device or each.device) for each in pipelines})
        self._posts = [replace(post, seat=(index, workers)) for index in range(workers)]
        self._checkpoints = [[_checkpoint(each, at) for each in pipelines] for at in self._posts]
        self._configs, self._options = configs, (watchdog, logs)
        _join(head)
        if device == "auto":
            device = "cuda" if ray.cluster_resources().get("GPU") else "cpu"
            log.info("the cluster has %s", "GPUs" if device == "cuda" else "no GPU, so it is cpu")
        configs.device = device

    def staff(self, daemon: Daemon) -> None:
        kind = ray.remote(Actor).options(
            num_cpus=1,
            num_gpus=int(self._configs.device == "cuda"),
            max_restarts=-1,
            max_task_retries=-1,
            scheduling_strategy="SPREAD",
            enable_task_events=False,  # or the head would keep a record of each look
        )
        for post, checkpoints in zip(self._posts, self._checkpoints, strict=True):
            configs = self._configs.copy()
            daemon.add(Remote(kind.remote(), configs, post, checkpoints, *self._options))

    async def close(self) -> None:
        await asyncio.to_thread(ray.shutdown)


class _IntoLog(io.TextIOBase):
    """Ray prints its news of nodes and actors on standard output, in colour."""

    def write(self, text: str) -> int:
        if plain := " ".join(re.sub(r"\x1b\[[\d;]*m", "", text).split()):
            log.warning("Ray: %s", plain)
        return len(text)


def _join(head: re.Match[str]) -> None:
    sys.stdout = _IntoLog()
    try:
        if head["host"]:  # Ray would try for minutes
            socket.create_connection((head["host"], int(head["port"])), _PATIENCE).close()
        ray.init(head[0], log_to_driver=False, configure_logging=False)
    except (OSError, RuntimeError, ValueError, RayError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        fix = "run this on a node of a cluster that `ray start` has started"
        raise Error(f"can't join Ray at {head[0]}: {cause}; {fix}") from None


def _device(named: set[str]) -> str:
    device, *others = {name.removesuffix(":all") for name in named}
    if others or device not in ("auto", "cpu", "cuda"):
        found = " and ".join(sorted(named))
        raise ConfigError(
            f"Ray chooses the GPUs, so set --device to auto, cpu or cuda; got {found}"
        )
    return device


def _checkpoint(pipeline: Pipeline, post: Post) -> CheckpointFile | None:
    assert post.share
    state = share_of(pipeline, post.share).state
    return CheckpointFile(state.path) if state else None
