"""Read images and labels, and write results. Nothing here knows of graphs."""
