flowtex: 1
params: {favour: {}}
nodes:
  features: {use: stack, in: {colour: image}}
  odds: {use: discriminant, in: {features: features, labels: labels}}
  favoured: {use: favour_classes, in: odds, with: {factors: $favour}}
  decision: {use: argmax, in: favoured}
outputs: {labels: decision.labels}
