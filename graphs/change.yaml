flowtex: 1
description: What changed between two maps of classes, as one map with classes like "forest to grass"
inputs: [before, after]
nodes:
  transitions: {use: transitions, in: {before: before, after: after}}
outputs:
  change: transitions
