"""Training: from labelled images to the values that a model keeps."""
