"""These nodes help a classifier to find the borders between its classes."""

TITLE = "Borders between classes"
