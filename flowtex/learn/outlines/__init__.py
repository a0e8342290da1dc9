"""Train a graph on outlined objects, whose labels number the objects and are 0 between them."""
