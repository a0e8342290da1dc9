"""Define what a node is: its ports, parameters and windows, and how it is registered."""
