"""Keys, and what is kept under them in memory and on disk."""
