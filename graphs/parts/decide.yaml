flowtex: 1
description: From log odds to labels and probabilities, with a word on unfamiliar images
params: {favour: {}}
inputs: [evidence, look]
nodes:
  known: {use: known_looks, in: look, fit: training}
  checked: {use: check_familiar, in: {result: evidence, look: look, known: known}}
  favoured: {use: favour_classes, in: checked, with: {factors: $favour}}
  decision: {use: argmax, in: favoured}
  probabilities: {use: softmax, in: favoured}
  surest: {use: argmax, in: probabilities}
outputs:
  labels: decision.labels
  confidence: surest.confidence
  probabilities: probabilities
