"""Turns the configs that a worker is given into its share of their pipelines."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from streamgpu.backends.choose import list_devices, names_several
from streamgpu.engine.config.loading import load_config
from streamgpu.engine.config.pipeline import Pipeline, check_device
from streamgpu.engine.config.sharding import Movable, Shardable, share_of, tell_share
from streamgpu.model.errors import ConfigError
from streamgpu.service.configs import Variables
from streamgpu.service.link import Link
from streamgpu.service.post import Post


@dataclass
class Loader:
    post: Post
    _wholes: list[tuple[Path, Pipeline, str]]
    """With the device or devices of each."""

    @classmethod
    async def of(cls, orders: dict[str, Any], link: Link) -> Self:
        """The first worker, if it finds several devices, has the supervisor start the others."""
        set_variables(orders["variables"])
        self = cls(Post.unpack(orders["post"]), [])
        for name, content, device in orders["configs"]:
            path, is_spread = Path(os.fsdecode(name)), names_several(check_device(device or "auto"))
            pipeline = load_whole(Shardable if is_spread else self._model, path, content)
            self._wholes.append((path, pipeline, device or pipeline.device))
        devices = [device for *_, device in self._wholes]
        if not self.post.seat and any(map(names_several, devices)):
            count, *others = {len(list_devices(device)) for device in devices}
            if others:
                problem = "the pipelines of one daemon need the same number of devices"
                raise ConfigError(f"{problem}; set --device, or run a daemon for each")
            if not (post := await link.call("devices", count)):
                raise ConfigError("the supervisor couldn't start the other shards")
            self.post = Post.unpack(post)
        return self

    @property
    def is_shard(self) -> bool:
        return bool(self.post.share and self.post.share.levels)

    def first(self) -> Iterator[tuple[Path, Pipeline, str, str | None]]:
        """Each pipeline to start with, its device and its claim."""
        seat, claims = self.post.seat, self.post.claims
        for i, (path, pipeline, device) in enumerate(self._wholes):
            if seat and names_several(device):
                device = f"cuda:{seat[0]}" if device == "cuda:all" else device.split(",")[seat[0]]
            yield path, self._share(pipeline), device, claims[i] if claims else None

    def load(self, path: Path, content: bytes) -> Pipeline:
        return self._share(load_whole(self._model, path, content))

    @property
    def _model(self) -> type[Pipeline]:
        return Movable if self.post.claims else Shardable if self.post.share else Pipeline

    def _share(self, pipeline: Pipeline) -> Pipeline:
        if not (shard := self.post.share) or not shard.levels:
            return pipeline
        tell_share(pipeline, shard)
        return share_of(pipeline, shard)


def load_whole(model: type[Pipeline], path: Path, content: bytes) -> Pipeline:
    pipeline = load_config(model, path, content)
    if not pipeline.inputs or not pipeline.outputs:
        raise ConfigError(f"{path}: a daemon needs both `inputs` and `outputs`")
    return pipeline


def set_variables(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
