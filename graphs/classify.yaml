flowtex: 1
description: Our best supervised graph, a perceptron on texture energies with edge-aware smoothing
params:
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  smoothing: 16.0                         # in pixels; lower it to keep thin or small regions
  seed: 0
inputs: [image]
nodes:
  # In training, patchworks of the labelled images show each class beside each other one.
  collages: {use: collages, in: image, with: {seed: $seed}}
  normalised: {use: normalise, in: collages, fit: training}
  seen: {use: parts/energies.yaml, in: normalised, with: {wavelengths: $wavelengths}}

  # Narrow pools place a border, and wide ones know a texture.
  here: {use: log_energy, in: seen.energy, with: {sigma: 0}}
  near: {use: log_energy, in: seen.energy, with: {sigma: 4}}
  far: {use: log_energy, in: seen.energy, with: {sigma: 10}}
  colour: {use: gaussian, in: seen.colour, with: {sigma: {per_scale: [0, 4, 10]}, truncate: 2.5}}
  context: {use: gaussian, in: seen.look, with: {sigma: 24, truncate: 2}}

  features: {use: stack, in: {here: here, near: near, far: far, colour: colour, context: context}}
  scaled: {use: standardise, in: features, fit: training}
  likely: {use: perceptron, in: {features: scaled, labels: labels}, with: {seed: $seed}}

  # Places that look alike share their probabilities: widely on the coarse grid, and then on a
  # finer one, which draws the borders onto the image's edges.
  voted:
    use: parts/neighbours.yaml
    in: {scores: likely, look: seen.look}
    with: {sigma: $smoothing}
  snapped: {use: bilateral, in: {image: voted, guide: seen.detail}, with: {sigma: 3}}
  decision: {use: argmax, in: snapped}
outputs:
  labels: decision.labels
  confidence: decision.confidence
