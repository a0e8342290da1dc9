"""Graph and model files: reading, checking and flattening them. Nothing here touches a pixel."""
