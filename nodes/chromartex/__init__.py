"""The stages of ChromARTex, a model of how the visual cortex sees colour and texture."""
