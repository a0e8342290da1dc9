"""From labels to objects: choosing classes, cleaning up, splitting and measuring."""
