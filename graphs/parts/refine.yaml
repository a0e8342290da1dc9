# One round of improving a segmentation. Repeat it, carrying `scores`.
flowtex: 1
description: Learn what tells the present segments apart, and let the neighbours vote on it
params:
  smoothing: 12.0   # sigma of the vote, in pixels
inputs: [features, look, scores]
nodes:
  present: {use: argmax, in: scores}
  likely: {use: discriminant, in: {features: features, labels: present.labels}}
  voted: {use: neighbours.yaml, in: {scores: likely, look: look}, with: {sigma: $smoothing}}
outputs:
  scores: voted
