flowtex: 1
description: Our best unsupervised graph, which finds an image's textures and how many there are
params:
  classes: null                           # how many; null chooses from 1 to 16
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  pooling: 11.0                           # in pixels; about the size of the textures' elements
  smoothing: 12.0                         # in pixels; lower it to keep thin or small regions
  rounds: 2
  seed: 0                                 # picks the pixels that each band's range is taken from
inputs: [image]
nodes:
  # Without the limit, a few cells of a fill value such as 1e20 would swamp every variance.
  levelled: {use: parts/levelled.yaml, in: image, with: {least_span: 0.5, samples: 262144, limit: 300}}
  seen: {use: parts/energies.yaml, in: levelled, with: {wavelengths: $wavelengths}}

  # Filters measure a texture exactly. The network knows which differences matter, and where
  # one texture ends.
  learned: {use: texture_network, in: levelled}

  # Taking the logarithm before pooling keeps a strong texture from swelling at its border.
  energy: {use: log_energy, in: seen.energy, with: {sigma: 2, floor: 0.004}}
  features:
    use: stack
    in: {energy: energy, colour: seen.colour, traits: learned.traits, borders: learned.borders}
    with: {weights: {colour: 6}, step: 8}

  # Which textures there are.
  surveyed: {use: survey, in: features}
  found:
    use: find_textures
    in: surveyed
    with: {classes: $classes, pooling: $pooling, rounds: $rounds}

  # Where they lie. Neighbours share their odds unless a border or a change of colour parts them.
  # One pass leaves streaks along the rows.
  likely: {use: resemblance, in: {features: features, rule: found.rule}}
  once:
    use: bilateral
    in: {image: likely, guide: seen.colour, borders: learned.borders}
    with: &voting {sigma: $smoothing, contrast: 0.14}
  twice:
    use: bilateral
    in: {image: once, guide: seen.colour, borders: learned.borders}
    with: *voting
  decision: {use: argmax, in: twice}

  # A pixel is as sure as its vote, and as the texture that it was given to.
  trusted: {use: trust, in: {features: features, pieces: found.pieces}}
  settled: {use: gaussian, in: trusted, with: {sigma: $smoothing, truncate: 2.5}}
  confidence: {use: arithmetic, in: {a: decision.confidence, b: settled}, with: {op: multiply}}
outputs:
  labels: decision.labels
  confidence: confidence
