flowtex: 1
description: Supervised texture classification
params:
  wavelengths: [2.83, 5.66, 11.3, 22.6]
  smoothing: 16
  seed: 0
inputs: [image]
nodes:
  collages: {use: collages, in: image, with: {seed: $seed}}
  normalised: {use: normalise, in: collages, fit: training}
  seen: {use: parts/energies.yaml, in: normalised, with: {wavelengths: $wavelengths}}
  energy: {use: log_energy, in: seen.energy, with: {sigma: {per_scale: [0, 4, 12]}}}
  colour: {use: gaussian, in: seen.colour, with: {sigma: {per_scale: [0, 4, 12]}, truncate: 2.5}}
  look: {use: stack, in: {colour: seen.colour, roughness: seen.roughness}, with: {weights: {roughness: 0.05}}}
  context: {use: gaussian, in: look, with: {sigma: 28, truncate: 2}}
  features: {use: stack, in: {energy: energy, colour: colour, context: context}}
  scaled: {use: standardise, in: features, fit: training}
  likely: {use: perceptron, in: {features: scaled, labels: labels}, with: {seed: $seed}}
  once: {use: bilateral, in: {image: likely, guide: look}, with: {sigma: $smoothing}}
  twice: {use: bilateral, in: {image: once, guide: look}, with: {sigma: $smoothing}}
  detail: {use: resample, in: seen.channels, with: {step: 2}}
  snapped: {use: bilateral, in: {image: twice, guide: detail}, with: {sigma: 4}}
  decision: {use: argmax, in: snapped}
outputs:
  labels: decision.labels
  confidence: decision.confidence
