"""Checking users' nodes for seams, the first time that each is used with given parameters."""

from flowtex.compute import seams
from flowtex.compute.probe import Probe, channels_of
from flowtex.contract.fingerprint import digest
from flowtex.graph.graph import Ref
from flowtex.io.image import ImageInfo
from flowtex.plan.plan import Plan
from flowtex.plan.steps import dependencies
from flowtex.store.cache import Cache
from flowtex.store.keys import step_digest


def check_new_nodes(plan: Plan, image: ImageInfo, cache: Cache) -> None:
    # A node may compare with a raw value, and then shows its faults only in that range.
    ranges = {"uint8": [255], "bool": [1]}.get(image.dtype.name, [1, 255, 4095, 65535])
    keys = {
        name: digest(
            [step_digest(step), step.node.fingerprint, ranges],
            [plan.specs[ref].dims for ref in step.inputs.values()],
        )
        for name, step in plan.steps.items()
        if step.node and not (step.node.standard or step.lattice)
    }
    new = {name for name, key in keys.items() if not cache.has(key)}
    if not new:
        return
    needed = dependencies(plan.steps, map(Ref, new))
    for brightest in ranges:
        probe = Probe(seams.trial_images(channels_of(plan), brightest), plan.trained)
        seams.check_steps(probe, (step for step in plan.steps.values() if step.name in needed), new)
    for name in new:
        cache.save(keys[name], [])
