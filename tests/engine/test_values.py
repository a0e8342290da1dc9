"""What a learned value can do beyond feeding its node."""

from pathlib import Path

import numpy as np
import pytest

import flowtex


def test_what_a_trained_value_switches_off_is_never_computed(graph, noise):
    nodes = """
        grey: {use: toy_grey, in: image}
        logged: {use: toy_logged, in: grey, with: {log: calls.txt}}
        blurred: {use: toy_max, in: logged}
        chosen: {use: toy_choose, in: {sharp: grey, blurred: blurred, labels: labels}}
    """
    labels = (noise > 0.5).astype(np.uint8) + 1
    flowtex.load(graph(nodes)).train([(noise + 1, labels)]).save("model.ftx")
    Path("calls.txt").unlink()
    assert np.array_equal(flowtex.load("model.ftx").run(noise).out, noise)
    assert not Path("calls.txt").exists()


def test_a_notice_is_shown_from_a_cold_cache_and_a_warm_one(graph, image, cli):
    name = graph("doubted: {use: toy_doubtful, in: image}\nless: {use: toy_centre, in: doubted}")
    for _ in range(2):
        code, said = cli("run", name, image, "-o", "out.tif")
        assert code == 0
        assert said.count("warning: image.tif: it looks like noise") == 1
    with pytest.warns(flowtex.FlowtexWarning, match="looks like noise"):
        flowtex.load(name).run(image).compute()


def test_what_needs_no_labels_runs_untrained(graph, noise):
    nodes = """
        grey: {use: toy_grey, in: image}
        centred: {use: toy_centre, in: grey, fit: training}
        classes: {use: toy_nearest, in: {image: centred, labels: labels}}
    """
    pipeline = flowtex.load(graph(nodes))
    found = pipeline.run(noise, ["centred"]).centred
    np.testing.assert_allclose(found, noise - noise.mean(), atol=1e-6)
    with pytest.raises(flowtex.FlowtexError, match="is not trained"):
        pipeline.run(noise)
