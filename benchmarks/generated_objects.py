"""Generated pictures of touching objects, with their numbers."""

import numpy as np
from scipy import ndimage
from skimage import draw


def grains(side: int, diameter: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a grey picture of crowded ellipses, shaded and mottled, and their numbers."""
    random = np.random.default_rng(seed)
    numbers, light = np.zeros((side, side), np.uint16), np.full((side, side), 0.15)
    for number in range(1, int(1.5 * (side / diameter) ** 2)):
        centre, angle = random.uniform(0, side, 2), random.uniform(0, np.pi)
        radii = diameter / 2 * np.exp(random.normal(0, 0.15) + np.array([0.2, -0.2]))
        pixels = draw.ellipse(*centre, *radii, numbers.shape, angle)
        if len(pixels[0]) and (numbers[pixels] > 0).mean() < 0.12:
            away = np.hypot(*(np.array(pixels) - centre[:, None])) / radii[0]
            numbers[pixels], light[pixels] = number, random.uniform(0.5, 0.9) * (1 - 0.4 * away**2)
    mottling = ndimage.gaussian_filter(random.normal(size=light.shape), diameter / 12)
    light = ndimage.gaussian_filter(light * (1 + 0.1 * mottling / mottling.std()), diameter / 20)
    light += random.normal(0, 0.04, light.shape)
    return (255 * light.clip(0, 1)).astype(np.uint8), numbers
