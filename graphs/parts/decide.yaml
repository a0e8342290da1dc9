flowtex: 1
description: From log odds to labels and probabilities, with a word on unfamiliar images
inputs: [evidence, look]
nodes:
  known: {use: known_looks, in: look, fit: training}
  checked: {use: check_familiar, in: {result: evidence, look: look, known: known}}
  decision: {use: argmax, in: checked}
  probabilities: {use: softmax, in: checked}
  surest: {use: argmax, in: probabilities}
outputs:
  labels: decision.labels
  confidence: surest.confidence
  probabilities: probabilities
