"""These nodes learn from samples of pixels, and apply what they have learned."""

TITLE = "Learners"
