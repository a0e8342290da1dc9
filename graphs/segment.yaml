flowtex: 1
description: Unsupervised texture segmentation
params:
  classes: null
  wavelengths: [2.83, 5.66, 11.3, 22.6]
  smoothing: 10
  rounds: 2
  seed: 0
inputs: [image]
nodes:
  normalised: {use: normalise, in: image}
  seen: {use: parts/energies.yaml, in: normalised, with: {wavelengths: $wavelengths}}
  energy: {use: log_energy, in: seen.energy, with: {sigma: 2}}
  features: {use: stack, in: {energy: energy, colour: seen.colour}}
  scaled: {use: standardise, in: features}
  broad: {use: gaussian, in: scaled, with: {sigma: 11, truncate: 2.5}}
  slope: {use: gradient_magnitude, in: broad}
  start: {use: cluster, in: {features: broad, slope: slope}, with: {classes: $classes, seed: $seed}}
  sharp: {use: gaussian, in: scaled, with: {sigma: 3, truncate: 2.5}}
  refined:
    use: parts/refine.yaml
    in: {features: sharp, scores: start}
    with: {smoothing: $smoothing}
    repeat: $rounds
    carry: {scores: scores}
  decision: {use: argmax, in: refined}
outputs:
  labels: decision.labels
  confidence: decision.confidence
