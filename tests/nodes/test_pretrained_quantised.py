import numpy as np
import pytest

from flowtex_nodes.pretrained import quantised
from flowtex_nodes.pretrained.dinov2 import Block

torch = pytest.importorskip("torch", reason="needs the extra `deep`: pip install '.[deep]'")


@pytest.mark.parametrize("tokens, width, heads", [(2, 8, 1), (37, 48, 3), (130, 64, 2)])
def test_a_block_of_bytes_gives_what_one_of_floats_does(tokens, width, heads):
    random = torch.Generator().manual_seed(tokens)
    sizes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    layers = [
        (
            torch.randn(size, generator=random) / size[1] ** 0.5,
            torch.randn(size[0], generator=random),
        )
        for size in sizes
    ]
    layers[0][0][:width] *= (heads / width) ** 0.5
    before = torch.randn(tokens, width, generator=random) + 2
    before[0] = 0
    expected, found = before.clone(), before.clone()
    Block(layers, heads, 1e-6)(expected)
    quantised.QuantisedBlock(layers, heads, 1e-6)(found)
    assert (found - expected).norm() < 0.02 * (expected - before).norm()


@pytest.mark.parametrize("level", [-300, 0, 300])
def test_the_softmax_is_pytorchs_at_any_level(level):
    logits = 8 * torch.randn(2, 5, 70, generator=torch.Generator().manual_seed(0)) + level
    attention = logits.bfloat16()
    expected = attention.float().softmax(-1)
    totals = quantised._exponentiate(attention.view(torch.int16).numpy())
    np.testing.assert_allclose(attention.float().numpy() / totals[..., None], expected, 0.005, 1e-9)
