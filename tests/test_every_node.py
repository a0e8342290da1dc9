"""Every standard node, tiled against whole.

A node is tried where a shipped graph uses it or else, unaided, on the first source in a small pool
that suits its ports. So a new node is covered with no edit here.
"""

import itertools
from functools import cache

import numpy as np
import pytest

import flowtex
from flowtex.compute.seams import same
from flowtex.contract import registry
from flowtex.graph import document
from flowtex.graph.flatten import flatten
from flowtex.graph.model import Model

NODES = sorted(name for name, node in registry.available().items() if node.standard)
POOL = {
    "scaled": {"use": "normalise", "in": "image"},
    "grey": {"use": "luminance", "in": "scaled"},
    "bank": {"use": "gabor", "in": "grey", "with": {"wavelengths": [4, 8], "orientations": 4}},
    "energy": {"use": "magnitude", "in": "bank"},
    "mask": {"use": "otsu", "in": "grey"},
    "features": {"use": "stack", "in": {"energy": "energy", "colour": "scaled"}},
}


@cache
def shipped_homes():
    """For each node that a shipped graph uses: the graph, and its first use there."""
    homes = {}
    for graph in document.shipped():
        loaded = flowtex.load(graph).graph
        for use in loaded.needed_for(loaded.outputs.values()):
            for node in filter(None, (use.node, use.node.fit)):
                homes.setdefault(node.name, (graph, use.name))
    return homes


def alone(name):
    node = registry.find(name)
    ports = [port.name for port in node.ports.values() if not port.optional] or ["first"]
    for sources in itertools.product(POOL, repeat=len(ports)):
        entry = {"use": name, "in": dict(zip(ports, sources, strict=True))}
        data = {"flowtex": 1, "nodes": POOL | {"tried": entry}, "outputs": {"out": "tried"}}
        pipeline = flowtex.Pipeline(Model(flatten(document.checked(data, name), {})))
        try:
            pipeline.run(np.zeros((9, 9, 3)))
        except flowtex.FlowtexError as error:
            refusal = error
        else:
            return pipeline
    raise refusal


def rasters_from(pipeline, use):
    """What shows a node's work: its own rasters, or for a value those of its first reader."""
    uses = pipeline.graph.uses
    while not (ports := [name for name, port in uses[use].node.outputs.items() if port.dims]):
        use = next(n for n, each in uses.items() if use in (r.name for r in each.inputs.values()))
    return [use if port == "out" else f"{use}.{port}" for port in ports]


def computed(pipeline, image, tile, names):
    found = pipeline.run(image, names, tile=tile, cache=False).compute()
    return {name: each.values for name, each in zip(names, found.values(), strict=True)}


@pytest.fixture(scope="module")
def outcomes(mosaic, trained):
    """All the nodes of one graph are computed together, once for each image and tile."""
    image = mosaic[0][:67, 61:132]
    cases = {
        "whole": (image, 4096),
        "tiled": (image, 32),
        "one pixel": (image[:1, :1], None),
        "constant": (np.full_like(image[:9, :12], 90), None),
        "black": (np.zeros_like(image[:9, :12]), None),
    }

    @cache
    def of_graph(graph):
        if graph in NODES:
            pipeline, uses = alone(graph), ["tried"]
        else:
            pipeline = trained(graph)
            uses = [use for home, use in shipped_homes().values() if home == graph]
        names = {use: rasters_from(pipeline, use) for use in uses}
        wanted = list(dict.fromkeys(itertools.chain(*names.values())))
        runs = {case: computed(pipeline, *each, wanted) for case, each in cases.items()}
        return names, runs

    def of_node(name):
        graph, use = shipped_homes().get(name, (name, "tried"))
        names, runs = of_graph(graph)
        return [{case: run[raster] for case, run in runs.items()} for raster in names[use]]

    return of_node


@pytest.mark.parametrize("name", NODES)
def test_tiles_agree_with_the_whole_and_nothing_is_nan(name, outcomes):
    for found in outcomes(name):
        labels = found["whole"].dtype.kind == "u"
        assert same(found["tiled"], found["whole"], 0 if labels else 1e-4)
        assert found["one pixel"].shape[-2:] == (1, 1)
        assert all(np.isfinite(each).all() for each in found.values())
