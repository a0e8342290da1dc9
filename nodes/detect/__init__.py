"""Learning to find and outline objects, from examples that are outlined."""
