import numpy as np
import pytest

from flowtex_nodes.unet.layers import Layer, UNet, applied
from flowtex_nodes.unet.training import Batch, Trainee, trained


def wiring(image, context, layer, join):
    fine = layer("down2", image)
    coarse = layer("again4", layer("down4", fine))
    return layer("last", layer("up2", join(join(fine, coarse), layer("context", context))))


NETWORK = UNet(
    {
        "down2": Layer(3, 6, 4),
        "down4": Layer(6, 9, 4),
        "again4": Layer(9, 6),
        "context": Layer(2, 6, 1),
        "up2": Layer(6, 5),
        "last": Layer(5, 2, 1, rectified=False),
    },
    wiring,
)


def noise(random, *shape):
    return random.standard_normal(shape, np.float32)


def shaken(random):
    trainee = Trainee(NETWORK, random)
    for each in trainee.parameters.values():
        each += 0.2 * noise(random, *each.shape)
    return trainee


@pytest.mark.parametrize(("crops", "height", "width"), [(1, 8, 12), (3, 44, 72)])
def test_gradients_are_those_of_pytorch(crops, height, width):
    torch = pytest.importorskip("torch")
    functional, random = torch.nn.functional, np.random.default_rng(0)
    inputs = (
        noise(random, 3, crops, height, width),
        noise(random, 2, crops, height // 4, width // 4),
    )
    slopes, trainee = noise(random, 2, crops, height // 2, width // 2), shaken(random)
    theirs = {
        n: torch.tensor(each).double().requires_grad_() for n, each in trainee.parameters.items()
    }

    def layer(name, maps):
        shape, biases = NETWORK.layers[name], theirs[f"{name} biases"]
        sums = functional.conv2d(maps, theirs[name], None, shape.stride, int(shape.side > 1))
        if not shape.rectified:
            return sums + biases[:, None, None]
        return functional.batch_norm(sums, None, None, theirs[f"{name} gains"], biases, True).relu()

    def join(fine, coarse):
        return fine + functional.interpolate(coarse, scale_factor=2)

    last = wiring(*(torch.tensor(each).double().swapaxes(0, 1) for each in inputs), layer, join)
    (last.swapaxes(0, 1) ** 2 * torch.tensor(slopes)).sum().backward()
    ours = trainee.gradients(Batch(inputs, lambda maps: 2 * maps * slopes))
    assert ours.keys() == theirs.keys()
    for name, gradient in ours.items():
        wanted = theirs[name].grad.numpy()
        np.testing.assert_allclose(gradient, wanted, atol=1e-4 * abs(wanted).max(), err_msg=name)


def test_the_applied_network_gives_what_training_saw():
    random, seen = np.random.default_rng(1), []
    trainee, image, context = shaken(random), noise(random, 3, 64, 64), noise(random, 2, 16, 16)
    trainee.gradients(Batch([image[:, None], context[:, None]], lambda m: seen.append(m) or m))
    found = applied(NETWORK, trainee.weights(), [image, context], [16, 4])
    np.testing.assert_allclose(found, seen[0][:, 0, 8:-8, 8:-8], atol=1e-4)
    part = applied(NETWORK, trainee.weights(), [image[:, 8:], context[:, 2:]], [16, 4])
    np.testing.assert_array_equal(part, found[:, 4:])


def test_too_narrow_a_margin_is_refused():
    random = np.random.default_rng(2)
    inputs = noise(random, 3, 32, 32), noise(random, 2, 8, 8)
    with pytest.raises(ValueError, match="too narrow"):
        applied(NETWORK, shaken(random).weights(), inputs, [8, 2])


def test_it_learns_to_average_squares():
    random = np.random.default_rng(3)

    def means(image):
        return sum(image[:2, ..., y::2, x::2] for y, x in np.ndindex(2, 2)) / 2

    def batches():
        while True:
            image = noise(random, 3, 4, 16, 16)
            inputs = image, noise(random, 2, 4, 4, 4)
            yield Batch(inputs, lambda maps, image=image: (maps - means(image)) / maps.size)

    weights, image = trained(NETWORK, batches(), 200, random), noise(random, 3, 64, 64)
    found = applied(NETWORK, weights, [image, noise(random, 2, 16, 16)], [16, 4])
    assert np.mean((found - means(image)[:, 8:-8, 8:-8]) ** 2) < 0.05
