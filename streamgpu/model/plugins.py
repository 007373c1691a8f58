"""Finds the steps and formats of other packages. None is imported until a config names it."""

import logging
from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from streamgpu.model.errors import ConfigError, suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

log = logging.getLogger("streamgpu")

Kind = Literal["step", "format"]


def load_plugin(kind: Kind, name: str, built_in: Collection[str]) -> Any:
    """What the entry point of this name refers to. Raises `ConfigError`."""
    installed = _installed(kind)
    if not (found := [entry for entry in installed if entry.name == name]):
        hint = suggest(name.lower(), {*built_in, *(entry.name for entry in installed)})
        raise ConfigError(f"{'unknown step' if kind == 'step' else 'there is no'} {name!r}; {hint}")
    if len(found) > 1:
        packages = " and ".join(sorted(map(_package, found)))
        raise ConfigError(f"{packages} each have a {kind} named {name!r}; uninstall all but one")
    try:
        return found[0].load()
    except (Exception, SystemExit) as error:
        cause = f"importing {found[0].value} raised {error!r}"
        raise ConfigError(
            f"the {kind} {name!r} of {_package(found[0])} is broken: {cause}"
        ) from None


def plugin_names(kind: Kind) -> set[str]:
    return {entry.name for entry in _installed(kind)}


@cache
def warn_of_hidden(kind: Kind, built_in: tuple[str, ...]) -> None:
    """Ours win, so that installing a package changes no config that works."""
    for entry in _installed(kind):
        if entry.name in built_in:
            ignored = f"the {kind} {entry.name!r} of {_package(entry)} is ignored"
            log.warning("%s, as streamgpu has one of that name", ignored)


def _installed(kind: Kind) -> list["EntryPoint"]:
    from importlib.metadata import entry_points  # slow to import, and clients never need it

    try:
        return list(entry_points(group=f"streamgpu.{kind}s"))
    except Exception as error:  # any package's metadata may be damaged
        log.warning("no %ss of other packages can be found: listing them raised %r", kind, error)
        return []


def _package(entry: "EntryPoint") -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module
