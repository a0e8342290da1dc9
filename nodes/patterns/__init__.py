"""A small pretrained network that describes the patterns in a grey image."""
