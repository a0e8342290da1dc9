flowtex: 1
description: A map's units grouped into segments, with smooth borders at full resolution
params:
  classes: null
  sigma: 4                # one cell of the features' grid
  seed: 0
inputs: [units, som]
nodes:
  groups: {use: group_units, in: som, with: {classes: $classes, seed: $seed}}
  members: {use: memberships, in: {units: units, groups: groups}}
  smoothed: {use: gaussian, in: members, with: {sigma: $sigma, truncate: 3}}
  winner: {use: argmax, in: smoothed}
outputs:
  labels: winner.labels
