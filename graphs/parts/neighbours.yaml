flowtex: 1
description: Neighbours that look alike share their class probabilities
params:
  sigma: 12.0   # of each pass, in pixels
inputs: [scores, look]
nodes:
  # One pass leaves streaks along the rows, and stray cells that look like nothing near them.
  once: {use: bilateral, in: {image: scores, guide: look}, with: {sigma: $sigma}}
  twice: {use: bilateral, in: {image: once, guide: look}, with: {sigma: $sigma}}
outputs:
  scores: twice
