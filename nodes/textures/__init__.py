"""These nodes find the textures of an image, and how many there are, with no labels."""

TITLE = "Segmenting by texture"
