"""These nodes make label maps from scores or values, clean them up and compare them."""

TITLE = "Label maps"
