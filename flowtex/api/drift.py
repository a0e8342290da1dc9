"""Noticing that a plugin no longer computes what a model was trained on.

A model keeps a few moments of what each such node made of a test image. An edit to the plugin that
leaves them alone, such as a comment or another node, leaves the model usable.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from flowtex.compute.probe import Probe, channels_of, planned
from flowtex.compute.seams import trial_images
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref, Use
from flowtex.graph.model import Behaviour, Model
from flowtex.plan.steps import dependencies


def behaviours(model: Model) -> dict[str, Behaviour]:
    """Record the `Behaviour` of each plugin node or asset on which the learned values depend."""
    graph = model.graph
    uses = graph.needed_for(Ref(use.name) for use in graph.trainable)
    if not (sources := {use.name: _source(use) for use in uses if _may_drift(use)}):
        return {}
    channels = {name: each.channels for name, each in model.expects.items()}
    steps = (plan := planned(replace(model, learned={}), channels, graph.outputs)).steps
    needed = dependencies(
        steps, (Ref(name) for name, step in steps.items() if step.fit == "training")
    )
    probe = Probe(trial_images(channels_of(plan), model.expects[graph.inputs[0]].range[1]), {})
    moments: dict[str, list[float]] = defaultdict(list)
    for step in (step for name, step in steps.items() if name in needed):
        probe.compute(step)
        for ref in step.outputs if step.slot.node in sources and not step.makes_windows else ():
            arrays = probe.values[ref].values() if step.makes_value else [probe.held[ref].raster()]
            for data in (
                np.nan_to_num(a.data.astype(float)) for a in arrays if a.dtype.kind in "buif"
            ):
                moments[step.slot.node] += [data.mean(), data.std()] if data.size else []
    return {name: Behaviour(sources[name], tuple(found)) for name, found in moments.items()}


def refuse_drift(model: Model) -> None:
    uses = model.graph.uses
    if all(_source(uses[name]) == was.source for name, was in model.behaviours.items()):
        return
    now = behaviours(model)
    for name, was in model.behaviours.items():
        found, expected = np.array(now[name].moments if name in now else []), np.array(was.moments)
        slack = 1e-3 * np.abs(expected).max(initial=0)
        if found.shape != expected.shape or not np.allclose(found, expected, rtol=0, atol=slack):
            raise FlowtexError(
                f"{model.graph.name}: the node '{uses[name].node.name}' no longer computes what it "
                "did when this model was trained. Train again, or use its plugin and files "
                "as they were."
            )


def _may_drift(use: Use) -> bool:
    assets_are_kept = all(asset.pinned() or asset.carried_files() for asset in use.assets)
    return not (use.node.standard and assets_are_kept)


def _source(use: Use) -> str:
    code = "" if use.node.standard else use.node.fingerprint
    return code + "".join(asset.content for asset in use.assets)
