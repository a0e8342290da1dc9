# The views of `classify`. Each is a small network's log odds, from features of one kind. One network
# on all the features does worse, as the wide ones learn the strokes by heart.
flowtex: 1
description: Four views of an image, from fine detail to broad texture, and the broad two smoothed
params:
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  smoothing: 16.0                         # in pixels
  seed: 0
inputs: [image, labels]
nodes:
  levelled: {use: levelled.yaml, in: image, with: {fit: training}}
  seen: {use: energies.yaml, in: levelled, with: {wavelengths: $wavelengths}}

  # The surroundings of each place, to which two of the views are relative.
  spread: {use: local_spread, in: seen.brightness, with: {sigma: 48}}
  ground: {use: gaussian, in: seen.colour, with: {sigma: 48, coarsen: true, spacing: 0.4, truncate: 2}}

  # Fine: edges, lines and colour as they are, at every pixel.
  small: {use: shapes.yaml, in: {plane: seen.brightness, spread: spread}}
  tone:
    use: gaussian
    in: seen.channels
    with: {sigma: {per_scale: [1, 3, 8]}, coarsen: true, spacing: 0.75, truncate: 2.5}
  fine:
    use: class_evidence
    in: {labels: labels, shapes: small.derivatives, tone: tone}
    with: {noise: 0.15, exposure: 0.3, seed: $seed}

  # Relative: the same against the surroundings, so that exposure and stain matter less.
  tint: {use: local_contrast, in: {image: tone, mean: ground, spread: spread}, with: {gain: 2}}
  relative:
    use: class_evidence
    in: {labels: labels, shapes: small.relative, structure: small.structure, tint: tint}
    with: {noise: 0.45, exposure: 0.3, seed: $seed}

  # Context: the patterns around a place, in any direction and exposure, on a grid of step 4.
  large:
    use: shapes.yaml
    in: {plane: seen.brightness, spread: spread}
    with: {sigmas: {per_scale: [11.2]}}
  wide: {use: gaussian, in: small.pooled, with: {sigma: 12, coarsen: true, spacing: 0.75, truncate: 2}}
  wider: {use: gaussian, in: wide, with: {sigma: 26, coarsen: true, spacing: 0.75, truncate: 2}}
  wide_structure: {use: edge_structure, in: {moments: wide, spread: spread}}
  wider_structure: {use: edge_structure, in: {moments: wider, spread: spread}}
  colour: {use: gaussian, in: seen.colour, with: {sigma: {per_scale: [0, 4, 10]}, truncate: 2.5}}
  broad_tint: {use: local_contrast, in: {image: colour, mean: ground, spread: spread}, with: {gain: 2}}
  context:
    use: class_evidence
    in:
      labels: labels
      structure: small.structure
      wide: wide_structure
      wider: wider_structure
      large_shapes: large.relative
      large_structure: large.structure
      tint: broad_tint
    with: {step: 4, hidden: 32, steps: 120, noise: 0.7, seed: $seed}

  # Texture: narrow pools of energy place a border, and wide ones know a texture.
  here: {use: log_energy, in: seen.energy, with: {sigma: 0}}
  near: {use: log_energy, in: seen.energy, with: {sigma: 4}}
  far: {use: log_energy, in: seen.energy, with: {sigma: 10}}
  around: {use: gaussian, in: seen.look, with: {sigma: 24, truncate: 2}}
  texture:
    use: class_evidence
    in: &textures {labels: labels, here: here, near: near, far: far, colour: colour, around: around}
    with: {hidden: 32, steps: 80, noise: 0.7, seed: $seed}
  # The same again for regions that are broad, whose borders it learns from the collages.
  regions:
    use: class_evidence
    in: *textures
    with: {made_up: true, hidden: 96, steps: 140, noise: 0.25, seed: $seed}

  # Places that look alike share their odds. A last pass on a finer grid draws the borders onto the
  # image's edges.
  smooth_context: {use: neighbours.yaml, in: {scores: context, look: seen.look}, with: {sigma: $smoothing}}
  shared_regions: {use: neighbours.yaml, in: {scores: regions, look: seen.look}, with: {sigma: $smoothing}}
  smooth_regions: {use: bilateral, in: {image: shared_regions, guide: seen.detail}, with: {sigma: 3}}

  # A few cheap planes, by which to tell whether a new image is like those of training.
  grain: {use: edge_structure, in: {moments: small.pooled}}
  outline: {use: stack, in: {colour: seen.colour, grain: grain}, with: {step: 8}}
outputs:
  fine: fine
  relative: relative
  context: context
  texture: texture
  regions: regions
  smooth_context: smooth_context
  smooth_regions: smooth_regions
  outline: outline
  levelled: levelled
  ranges: levelled.ranges
  brightness: seen.brightness
  look: seen.look
