# The views of `classify`. Each is a small network's log odds, from features of one kind. One network
# on all the features does worse, because it learns the strokes by heart from the wide ones.
flowtex: 1
description: Six views of an image, from a pixel's own bands to the texture of whole regions
params:
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  smoothing: 16.0                         # in pixels
  seed: 0
inputs: [image, labels]
nodes:
  # Every image is brought to the exposure of training, and the filters see at most 16 bands.
  levelled: {use: exposure.yaml, in: image}
  few: {use: band_means, in: levelled}
  seen: {use: energies.yaml, in: few, with: {wavelengths: $wavelengths}}

  # Features that are measured against the local contrast and mean colour ignore exposure and stain.
  spread: {use: local_spread, in: seen.brightness, with: {sigma: 48}}
  ground:
    use: gaussian
    in: seen.colour
    with: &surroundings {sigma: 48, coarsen: true, spacing: 0.4, truncate: 2}

  # In a volume, three of the views also see through depth.
  depth:
    use: depth.yaml
    in: {brightness: seen.brightness, channels: seen.channels, spread: spread, ground: ground}

  # 1. Bands: each pixel by itself.
  bands:
    use: class_evidence
    in: {labels: labels, bands: levelled}
    with: {noise: 0.05, variety: 0.2, seed: $seed}

  # 2. Fine: edges, lines and colour as they are.
  small: {use: shapes.yaml, in: {plane: seen.brightness, spread: spread}}
  tone:
    use: gaussian
    in: seen.channels
    with: {sigma: {per_scale: [1, 3, 8]}, coarsen: true, spacing: 0.75, truncate: 2.5}
  fine:
    use: class_evidence
    in:
      labels: labels
      shapes: small.derivatives
      tone: tone
      shapes_3d: depth.shapes
      tone_3d: depth.tone
    with: {in_volumes: [shapes_3d, tone_3d], noise: 0.3, exposure: 0.3, seed: $seed}

  # 3. Relative: edges, lines and colour, measured against their surroundings.
  tint: {use: local_contrast, in: {image: tone, mean: ground, spread: spread}, with: {gain: 2}}
  relative:
    use: class_evidence
    in:
      labels: labels
      shapes: small.relative
      structure: small.structure
      tint: tint
      shapes_3d: depth.relative
      tint_3d: depth.tint
    with: {in_volumes: [shapes_3d, tint_3d], noise: 0.7, exposure: 0.3, seed: $seed}

  # 4. Patterns: what a pretrained network sees, and the colour, both against the surroundings.
  coarse: {use: resample, in: seen.brightness, with: {step: 4}}
  level: {use: gaussian, in: coarse, with: *surroundings}
  contrast: {use: local_contrast, in: {image: seen.brightness, mean: level, spread: spread}}
  learned: {use: pattern_features, in: contrast}
  colour: {use: gaussian, in: seen.colour, with: {sigma: {per_scale: [0, 4, 10]}, truncate: 2.5}}
  broad_tint: {use: local_contrast, in: {image: colour, mean: ground, spread: spread}, with: {gain: 2}}
  patterns:
    use: class_evidence
    in:
      labels: labels
      learned: learned
      tint: broad_tint
      shapes_3d: depth.relative
      tint_3d: depth.tint
    with: {in_volumes: [shapes_3d, tint_3d], hidden: 32, noise: 1.0, seed: $seed}

  # 5. Context: the features of 4, and how much edge and line there is far around, in any direction.
  large:
    use: shapes.yaml
    in: {plane: seen.brightness, spread: spread}
    with: {sigmas: {per_scale: [11.2]}}
  wide: {use: gaussian, in: small.pooled, with: {sigma: 12, coarsen: true, spacing: 0.75, truncate: 2}}
  wider: {use: gaussian, in: wide, with: {sigma: 26, coarsen: true, spacing: 0.75, truncate: 2}}
  wide_structure: {use: edge_structure, in: {moments: wide, spread: spread}}
  wider_structure: {use: edge_structure, in: {moments: wider, spread: spread}}
  context:
    use: class_evidence
    in:
      labels: labels
      learned: learned
      tint: broad_tint
      structure: small.structure
      wide: wide_structure
      wider: wider_structure
      large_shapes: large.relative
      large_structure: large.structure
    with: {step: 4, hidden: 32, steps: 80, noise: 1.0, seed: $seed}

  # 6. Regions: texture and colour as they are. This view learns borders from the collages.
  here: {use: log_energy, in: seen.energy, with: {sigma: 0}}
  near: {use: log_energy, in: seen.energy, with: {sigma: 4}}
  regions:
    use: class_evidence
    in: {labels: labels, learned: learned, here: here, near: near, colour: colour}
    with: {made_up: true, hidden: 96, steps: 140, noise: 0.25, seed: $seed}

  # In the two broad views, places that look alike share their odds. A last pass on a finer grid
  # draws the borders of regions onto the image's edges.
  smooth_context: {use: neighbours.yaml, in: {scores: context, look: seen.look}, with: {sigma: $smoothing}}
  shared_regions: {use: neighbours.yaml, in: {scores: regions, look: seen.look}, with: {sigma: $smoothing}}
  smooth_regions: {use: bilateral, in: {image: shared_regions, guide: seen.detail}, with: {sigma: 3}}

  # A few cheap planes tell whether a new image is like those of training.
  grain: {use: edge_structure, in: {moments: small.pooled}}
  outline: {use: stack, in: {colour: seen.colour, grain: grain}, with: {step: 8}}
outputs:
  bands: bands
  fine: fine
  relative: relative
  patterns: patterns
  context: context
  regions: regions
  texture: regions   # Graphs that were written for 0.2.0 know it by this name.
  smooth_context: smooth_context
  smooth_regions: smooth_regions
  outline: outline
  levelled: levelled
  ranges: levelled.ranges
  brightness: seen.brightness
  look: seen.look
