flowtex: 1
description: Our best unsupervised graph, merged clusters of texture energies, then refined
params:
  classes: 2                              # how many; null chooses from 2 to 16
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  pooling: 11.0                           # in pixels; about the size of the textures' elements
  smoothing: 12.0                         # in pixels; lower it to keep thin or small regions
  rounds: 2
  seed: 0
inputs: [image]
nodes:
  normalised: {use: normalise, in: image}
  seen: {use: parts/energies.yaml, in: normalised, with: {wavelengths: $wavelengths}}

  # Taking the logarithm before pooling widely keeps a strong texture from swelling at its border.
  energy: {use: log_energy, in: seen.energy, with: {sigma: 2}}
  features: {use: stack, in: {energy: energy, colour: seen.colour}, with: {weights: {colour: 2}}}
  scaled: {use: standardise, in: features}

  # The start: which textures there are, from widely pooled features away from the borders.
  broad: {use: gaussian, in: scaled, with: {sigma: $pooling, truncate: 2.5}}
  slope: {use: gradient_magnitude, in: broad}
  start: {use: cluster, in: {features: broad, slope: slope}, with: {classes: $classes, seed: $seed}}

  # The rounds: where exactly they lie, from narrowly pooled ones.
  sharp: {use: gaussian, in: scaled, with: {sigma: 3, truncate: 2.5}}
  refined:
    use: parts/refine.yaml
    in: {features: sharp, look: seen.look, scores: start}
    with: {smoothing: $smoothing}
    repeat: $rounds
    carry: {scores: scores}

  # A last vote on a finer grid draws the borders onto the image's edges.
  snapped: {use: bilateral, in: {image: refined, guide: seen.detail}, with: {sigma: 3}}
  decision: {use: argmax, in: snapped}
outputs:
  labels: decision.labels
  confidence: decision.confidence
