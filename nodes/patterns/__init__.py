"""A small pretrained network, which ships with flowtex, describes the patterns in a grey image."""

TITLE = "Pretrained patterns"
