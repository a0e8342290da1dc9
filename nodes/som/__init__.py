"""Self-organising maps segment an image, with or without labels."""
