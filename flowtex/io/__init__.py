"""Reading images and labels, and writing results. Nothing here knows of graphs."""
