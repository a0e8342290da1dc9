flowtex: 1
description: Our best unsupervised graph, which finds an image's textures and how many there are
params:
  classes: 2                              # how many; null chooses from 1 to 16
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  pooling: 11.0                           # in pixels; about the size of the textures' elements
  smoothing: 12.0                         # in pixels; lower it to keep thin or small regions
  rounds: 2
  seed: 0
inputs: [image]
nodes:
  levelled: {use: parts/levelled.yaml, in: image, with: {least_span: 0.5, samples: 262144}}
  seen: {use: parts/energies.yaml, in: levelled, with: {wavelengths: $wavelengths}}

  # Taking the logarithm before pooling keeps a strong texture from swelling at its border.
  energy: {use: log_energy, in: seen.energy, with: {sigma: 2, floor: 0.004}}
  features:
    use: stack
    in: {energy: energy, colour: seen.colour}
    with: {weights: {colour: 6}, step: 8}

  # Which textures there are.
  surveyed: {use: survey, in: features, with: {seed: $seed}}
  found:
    use: find_textures
    in: surveyed
    with: {classes: $classes, pooling: $pooling, rounds: $rounds}

  # Where they lie. The last vote, on a finer grid, draws the borders onto the image's edges.
  likely: {use: resemblance, in: {features: features, rule: found.rule}}
  agreed: {use: consensus, in: likely, with: {sigma: $smoothing}}
  voted: {use: parts/neighbours.yaml, in: {scores: agreed, look: seen.look}, with: {sigma: $smoothing}}
  snapped: {use: bilateral, in: {image: voted, guide: seen.detail}, with: {sigma: 5}}
  decision: {use: argmax, in: snapped}

  # A pixel is as sure as its vote, and as the texture that it was given to.
  trusted: {use: trust, in: {features: features, pieces: found.pieces}}
  settled: {use: gaussian, in: trusted, with: {sigma: $smoothing, truncate: 2.5}}
  confidence: {use: arithmetic, in: {a: decision.confidence, b: settled}, with: {op: multiply}}
outputs:
  labels: decision.labels
  confidence: confidence
