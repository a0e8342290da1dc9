"""These are the grating cells and self-organising maps that segment and label a scene."""

TITLE = "The SOM paper"
