"""These nodes pick an image's bands, convert its colours and adjust its levels."""

TITLE = "Colour, bands and levels"
