"""The node contract: ports, parameters, windows, the decorators and the registry."""
