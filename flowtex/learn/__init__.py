"""Train a graph on labelled images, to get the values that a model keeps."""
