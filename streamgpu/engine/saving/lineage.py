"""Which step or output of one config is which of another, so that what it has can be kept."""

import json
from collections.abc import Mapping, Sequence

from streamgpu.compiler.route import Route

Fingerprints = Mapping[str, Sequence[str]]
"""By a step's id: its output's name or "", and the step as a config would have it."""


def fingerprints(root: Route) -> Fingerprints:
    found = {}
    for route in root.walk():
        for placed in route.steps:
            # Without defaults, so that a parameter from a later release changes nothing.
            parameters = placed.step.model_dump(mode="json", exclude_defaults=True)
            if placed.column in placed.reads:
                parameters["column"] = placed.column
            text = json.dumps({placed.step.name(): parameters}, sort_keys=True)
            found[placed.id] = "" if placed.step.id else route.owner or "", text
    return found


def successors(old: Fingerprints, new: Fingerprints, outputs: Mapping[str, str]) -> dict[str, str]:
    """The new id of each step that is unchanged. `outputs` has the new name of each that stays."""
    owners = {"": "", **outputs}
    before = {id: (owners.get(owner), text) for id, (owner, text) in old.items()}
    return _pair(before, {id: tuple(fingerprint) for id, fingerprint in new.items()})


def pair_outputs(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """The new name of each output, given where each leads: that of its place, or else its own."""
    paired = _pair(old, new)
    return paired | {name: name for name in (new.keys() - paired.values()) & (old.keys() - paired)}


def _pair(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """Keys of equal values. Of several alike, one that has kept its key comes first."""
    paired = {key: key for key in old if key in new and new[key] == old[key]}
    free = [key for key in new if key not in paired]
    for key in [key for key in old if key not in paired]:
        if moved := next((other for other in free if new[other] == old[key]), None):
            paired[key] = moved
            free.remove(moved)
    return paired
