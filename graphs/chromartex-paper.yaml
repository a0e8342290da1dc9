# ChromARTex as printed: every constant that the paper gives, no cell that it does not name, and no
# weight. What it leaves out is in docs/explanation/chromartex.md. `chromartex` is far more accurate.
flowtex: 1
description: ChromARTex with every printed constant and none of our retuning
params:
  resolution: 8             # 8, 16 or 32
  samples: 1000             # training pixels a class
  epochs: 1
  vigilance: 0.95           # not printed: that of the authors' 2008 paper
  passes: 2
  seed: 0
inputs: [image]
nodes:
  rgb: {use: normalise, in: image, fit: training}

  # Eqs 3 and 4 have the same A, B, C and D in every kind of opponent cell.
  cos: {use: parts/chromartex-opponents.yaml, in: rgb, with: {decay: 1, baseline: 0.5}}
  bcs:
    use: parts/chromartex-boundaries.yaml
    in: {on: cos.type1_on, off: cos.type1_off}
    with:                   # The printed sigmas, 8, 12 and 15, at a frequency of 0.375 / sigma.
      {wavelengths: [21.3333, 32, 40], width: 0.375, channels: [1, 1, 1], passes: $passes}
  diffusion:
    use: parts/chromartex-diffusion.yaml
    in: {on: cos.type2_on, off: cos.type2_off, boundaries: bcs.boundaries}
    with: {inhibition: 1, baseline: 0.5, tolerance: 0.001}
  contours: {use: fuse, in: bcs.boundaries, with: {dim: scale, weights: [0, 0, 1]}}
  red_green: {use: fuse, in: diffusion, with: {dim: channel, weights: [1, 0]}}
  blue_yellow: {use: fuse, in: diffusion, with: {dim: channel, weights: [0, 1]}}

  # Eqs 9 and 18, and the 26 features between 0 and 1.
  rectified: {use: fuse, in: bcs.simple, with: {dim: channel, rectify: true}}
  smoothed: {use: gaussian, in: rectified, with: {sigma: {per_scale: [1.5, 2.5, 6]}}}
  patches: {use: lower_resolution, in: smoothed, with: {resolution: $resolution}}
  texture: {use: rescale, in: patches, fit: training}
  colour: {use: rescale, in: diffusion, fit: training}
  pattern: {use: stack, in: {texture: texture, colour: colour}}

  artmap:
    use: artmap
    in: {features: pattern, labels: labels}
    with: {samples: $samples, epochs: $epochs, vigilance: $vigilance, choice: 0.05}
  probabilities: {use: artmap_probabilities, in: {features: pattern, categories: artmap.categories}}
outputs:
  labels: artmap.labels
  confidence: artmap.confidence
  probabilities: probabilities
  boundaries: bcs.boundaries
  contours: contours
  red_green: red_green
  blue_yellow: blue_yellow
