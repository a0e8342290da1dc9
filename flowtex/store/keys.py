"""A step's cache key is a digest of everything that its results depend on."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache

import xarray as xr

from flowtex.contract.fingerprint import digest
from flowtex.graph.archive import pack
from flowtex.graph.graph import Ref
from flowtex.plan.plan import Plan
from flowtex.plan.steps import AS_STORED, VALID, Step


def value_keys(values: Mapping[Ref, xr.Dataset]) -> dict[str, str]:
    """Return a key for each trained value, which depends only on its content."""
    return {ref.name: hashlib.sha256(pack({}, [each])).hexdigest() for ref, each in values.items()}


def step_digest(step: Step) -> str:
    """Digest a step by itself, apart from its inputs and its node's code."""
    name = step.node and step.node.name
    geometry = step.grid, step.stride, step.halo, step.align, step.z, step.by_plane, step.lattice
    return digest(step.op, name, step.params, geometry, step.pixel)


@lru_cache(maxsize=8)
def _of_plan(plan: Plan) -> tuple[dict[str, str], dict[str, str]]:
    samples = {name: (fit.count, plan.graph.seed) for name, fit in plan.fits.items() if fit.count}
    own = {}
    for name, step in plan.steps.items():
        ports = [(port, ref.port) for port, ref in (*step.inputs.items(), *step.values.items())]
        own[name] = digest(
            name if step.op == "input" else step_digest(step), ports, samples.get(name)
        )
    return own, value_keys(plan.trained)


def step_keys(plan: Plan, inputs: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Return each step's key. Those of the graph's `inputs` and those `given` are not derived."""
    own, trained = _of_plan(plan)
    code = {node: node.fingerprint for node in plan.nodes}
    keys = dict(inputs)
    mask = keys[VALID.name] = digest(sorted(keys.items()))
    keys |= {name + AS_STORED: digest(keys[name], AS_STORED) for name in inputs}
    keys |= {**given, **trained}
    for name, step in plan.steps.items():
        if name not in keys:
            above = [keys[ref.name] for ref in step.needs]
            sampled = mask if step.op == "learner" else None
            text = f"{own[name]} {step.node and code[step.node]} {above} {sampled}"
            keys[name] = hashlib.sha256(text.encode()).hexdigest()[:32]
    return keys
