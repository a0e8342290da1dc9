"""Every standard node by itself, tiled against whole, and on images with nothing in them.

A node is tried where a shipped graph uses it or else, unaided, on the first source in a small pool
that suits its ports. So a new node is covered with no edit here.
"""

import itertools
from functools import cache, wraps

import numpy as np
import pytest
import xarray as xr

import flowtex
from flowtex.compute import probe as probes
from flowtex.compute.probe import Probe
from flowtex.compute.seams import check_steps
from flowtex.contract import registry
from flowtex.graph import document
from flowtex.graph.flatten import flatten
from flowtex.graph.model import Model


def reads_a_table(node):
    """No source in the pool is a table of objects. Such nodes are tried in tests/objects."""
    return "table" in node.ports or node.name == "learn_object_classes"


NODES = sorted(
    name
    for name, node in registry.available().items()
    # These need an extra or a file, or make no image. They have tests of their own.
    if node.standard
    and node.kind != "augment"
    and name
    not in ("pretrained", "student_evidence", "network", "network_labels", "tensor_statistics")
    and not node.function.__module__.endswith("detect.hints")
    and not reads_a_table(node)
)
BANDS = ["red", "green", "blue"]
POOL = {
    "scaled": {"use": "normalise", "in": "image"},
    "grey": {"use": "luminance", "in": "scaled"},
    "bank": {"use": "gabor", "in": "grey", "with": {"wavelengths": [4, 8], "orientations": 4}},
    "energy": {"use": "magnitude", "in": "bank"},
    "mask": {"use": "otsu", "in": "grey"},
    "features": {"use": "stack", "in": {"energy": "energy", "colour": "scaled"}},
    "scores": {"use": "cluster", "in": "features"},
}


@cache
def shipped_homes():
    """For each node that a shipped graph uses: the graph, and its first use there."""
    homes = {}
    for graph in document.shipped():
        loaded = flowtex.load(graph).graph
        if loaded.label_inputs or graph.endswith("-deep"):
            continue
        for use in loaded.needed_for(loaded.outputs.values()):
            for node in filter(None, (use.node, use.node.fit)):
                homes.setdefault(node.name, (graph, use.name))
    return homes


def planned(pipeline):
    return probes.planned(pipeline.model, {"image": BANDS}, pipeline.graph.outputs, every_node=True)


def alone(name):
    node = registry.find(name)
    ports = [port.name for port in node.ports.values() if not port.optional] or ["first"]
    of_labels = {name for name, port in node.ports.items() if port.dims and port.dims.labels}
    for sources in itertools.product(*(["mask"] if port in of_labels else POOL for port in ports)):
        entry = {"use": name, "in": dict(zip(ports, sources, strict=True))}
        data = {"flowtex": 1, "nodes": POOL | {"tried": entry}, "outputs": {"out": "tried"}}
        pipeline = flowtex.Pipeline(Model(flatten(document.check_document(data, name), {})))
        try:
            planned(pipeline)
        except flowtex.FlowtexError as error:
            refusal = error
        else:
            return pipeline
    raise refusal


def probed(pipeline, image):
    """Every step of a graph, and a probe that has run them all on `image`."""
    bands = {"channel": BANDS}
    pixels = xr.DataArray(np.float32(image).transpose(2, 0, 1), bands, ("channel", "y", "x"))
    plan = planned(pipeline)
    probe = Probe({"image": pixels}, plan.trained)
    for step in plan.steps.values():
        probe.compute(step)
    return list(plan.steps.values()), probe


@pytest.fixture(scope="module")
def tried(mosaic, trained):
    """A node's steps, with the probe of an image. A graph is probed once for each image."""
    image = mosaic[0][:67, 61:132]
    images = {
        "textures": image,
        "one pixel": image[:1, :1],
        "constant": np.full_like(image[:9, :12], 90),
        "black": np.zeros_like(image[:9, :12]),
    }
    pipeline = cache(lambda graph: alone(graph) if graph in NODES else trained(graph))
    of_graph = cache(lambda graph, case: probed(pipeline(graph), images[case]))

    def of_node(name, case):
        graph, use = shipped_homes().get(name, (name, "tried"))
        steps, probe = of_graph(graph, case)
        own = [step for step in steps if step.use and step.use.name == use]
        assert own
        return own, probe

    return of_node


def check_alone(name, tried):
    """Each step gets only its own halo, so no later one can hide a seam."""
    steps, probe = tried(name, "textures")
    untrained = [step for step in steps if step.fit != "training"]
    check_steps(probe, untrained, {step.name for step in untrained})


@pytest.mark.parametrize("name", NODES)
def test_tiles_agree_with_the_whole(name, tried):
    check_alone(name, tried)


@pytest.mark.parametrize("name", NODES)
def test_nothing_is_nan(name, tried):
    for case in ("textures", "one pixel", "constant", "black"):
        steps, probe = tried(name, case)
        rasters = [ref for step in steps if not step.makes_value for ref in step.outputs]
        assert all(np.isfinite(probe.held[ref].data).all() for ref in rasters), case


@pytest.mark.parametrize("name", ["gaussian", "gabor_energy", "bilateral"])
@pytest.mark.parametrize("fault", ["statistic", "one more row"])
def test_a_planted_fault_is_found(name, fault, tried, monkeypatch):
    node = registry.find(name)
    tried(name, "textures")
    sound = node.function

    @wraps(sound)
    def faulty(**arguments):
        result = sound(**arguments)
        stray = result.data.mean() if fault == "statistic" else np.roll(result.data, 1, -2)
        return result + 0.05 * stray

    monkeypatch.setattr(node, "function", faulty)
    with pytest.raises(flowtex.FlowtexError, match="tiles disagree"):
        check_alone(name, tried)
