"""Read, check and flatten graph files and model files. Nothing here touches a pixel."""
