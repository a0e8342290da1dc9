"""Pictures of graphs, rasters and learned values, and the pages that show them."""
