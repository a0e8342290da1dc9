"""These nodes compute each pixel from its neighbourhood."""

TITLE = "Filters"
