flowtex: 1
description: From a vote's log odds to labels and probabilities, with a word on unfamiliar images
inputs: [evidence, look, labels]
nodes:
  typical: {use: typical_leads, in: {evidence: evidence, labels: labels}}
  weighted: {use: class_shares, in: {evidence: evidence, typical: typical}, fit: training}
  known: {use: known_looks, in: look, fit: training}
  checked: {use: check_familiar, in: {result: weighted, look: look, known: known}}
  decision: {use: argmax, in: checked}
  probabilities: {use: softmax, in: checked}
  surest: {use: argmax, in: probabilities}
outputs:
  labels: decision.labels
  confidence: surest.confidence
  probabilities: probabilities
