"""These are the stages of ChromARTex, a model of how the visual cortex sees colour and texture."""

TITLE = "The ChromARTex paper"
