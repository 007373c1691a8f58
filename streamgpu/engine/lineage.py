"""Which step of one config is which of another, so that its state can be kept."""

import json
from collections.abc import Mapping

from streamgpu.compiler.route import Route

Fingerprints = Mapping[str, str]
"""By a step's id: the step as a config would have it, with the column that it reads."""


def fingerprints(root: Route) -> Fingerprints:
    found = {}
    for placed in root.placed.values():
        # Without defaults, so that a parameter from a later release changes nothing.
        parameters = placed.step.model_dump(mode="json", exclude_defaults=True)
        if placed.column in placed.reads:
            parameters["column"] = placed.column
        found[placed.id] = json.dumps({placed.step.name(): parameters}, sort_keys=True)
    return found


def successors(old: Fingerprints, new: Fingerprints) -> dict[str, str]:
    """The new id of each step that is unchanged. An id without a name of its own may have moved."""
    kept = {id: id for id in old if new.get(id) == old[id]}
    free = [id for id in new if id not in kept]
    for id in (id for id in old if id not in kept):
        if moved := next((other for other in free if new[other] == old[id]), None):
            kept[id] = moved
            free.remove(moved)
    return kept
