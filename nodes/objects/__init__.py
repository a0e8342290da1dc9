"""These nodes choose classes, clean labels up, split objects and measure them."""

TITLE = "Objects and measurements"
