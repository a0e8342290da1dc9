"""Draw graphs, rasters and learned values, and write the HTML reports that show them."""
