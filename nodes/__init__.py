"""The standard node set. Every module here is searched for nodes."""
