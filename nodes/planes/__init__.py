"""These nodes do arithmetic on planes, and bring planes together on one grid."""

TITLE = "Arithmetic and grids"
