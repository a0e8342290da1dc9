# Anton-Rodriguez et al. (2009), "Recognition of coloured and textured images through a multi-scale
# neural architecture with orientational filtering and chromatic diffusion". This file is its
# Figure 1. docs/explanation/chromartex.md says which cells and constants are the paper's and which are ours;
# chromartex-paper.yaml has only the paper's.
flowtex: 1
description: ChromARTex, a neural model that learns to recognise coloured textures
params:
  resolution: 8             # the patch, in pixels, that a texture feature stands for: 8, 16 or 32
  samples: 1000             # training pixels a class
  epochs: 1
  vigilance: 0.9
  colour_weight: 10.0       # of each colour feature, against 1 for each texture feature; 0 for none
  passes: 2                 # through the competition and cooperation loop; 0 for none
  wavelengths: [3, 7, 24]
  width: 0.2                # Gabor sigma over wavelength
  orientations: 4
  seed: 0
inputs: [image]
nodes:
  rgb: {use: normalise, in: image, fit: training}

  # The colour opponent system (Figure 2).
  cos: {use: parts/chromartex-opponents.yaml, in: rgb}

  # The chromatic segmentation system (Figure 3): colour BCS, then the two chromatic diffusions.
  bcs:
    use: parts/chromartex-completion.yaml
    in: {on: cos.type1_on, off: cos.type1_off}
    with: {wavelengths: $wavelengths, width: $width, orientations: $orientations, passes: $passes}
  diffusion:
    use: parts/chromartex-diffusion.yaml
    in: {on: cos.type2_on, off: cos.type2_off, boundaries: bcs.boundaries}
    with: {blocking: 300, threshold: {per_scale: [0.05, 0.05, 0.25]}}

  # What Figures 6 and 10 show: the large scale's contours, and each opponency filled in.
  contours: {use: fuse, in: bcs.boundaries, with: {dim: scale, weights: [0, 0, 1]}}
  red_green: {use: fuse, in: diffusion, with: {dim: channel, weights: [1, 0]}}
  blue_yellow: {use: fuse, in: diffusion, with: {dim: channel, weights: [0, 1]}}

  # The recognition module (section 5). Eq 9, and then in place of eq 18's blur a pooling that
  # stops at the contours, so that two textures do not blend into the likeness of a third.
  rectified: {use: pointwise, in: bcs.simple, with: {function: abs}}
  smoothed:
    use: gaussian
    in: rectified
    with: {sigma: {per_scale: [1.5, 2.5, 6]}, coarsen: true, spacing: 1.5, max_step: {per_scale: [2, 2, 4]}}
  compressed: {use: pointwise, in: smoothed, with: {function: sqrt}}
  walls: {use: resample, in: contours, with: {step: {per_scale: [2, 2, 4]}}}
  patches:
    use: fill_in
    in: {signal: compressed, boundaries: walls}
    with: {spread: $resolution, blocking: 30, threshold: 0.33, discount: 300}

  # The pattern. All orientations share one range, or shifting them would mean nothing.
  texture: {use: rescale, in: patches, with: {percentile: 98}, fit: training}
  colour: {use: softmax_scale, in: diffusion, fit: training}
  pattern:
    use: stack
    in: {texture: texture, colour: colour}
    with: {weights: {colour: $colour_weight}}

  # The orientation-invariant ARTMAP (Figure 5).
  artmap:
    use: artmap
    in: {features: pattern, labels: labels}
    with: {samples: $samples, epochs: $epochs, vigilance: $vigilance, lattice: 8}
  probabilities: {use: artmap_probabilities, in: {features: pattern, categories: artmap.categories}}
outputs:
  labels: artmap.labels
  confidence: artmap.confidence
  probabilities: probabilities
  boundaries: bcs.boundaries
  contours: contours
  red_green: red_green
  blue_yellow: blue_yellow
