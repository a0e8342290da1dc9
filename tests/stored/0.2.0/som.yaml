flowtex: 1
description: Unsupervised segmentation by grating cells and a self-organising map
params:
  classes: 2              # how many segments; null chooses from 2 to 12
  columns: 8              # the map's size
  rows: 9
  seed: 0
inputs: [image]
nodes:
  normalised: {use: normalise, in: image}

  # Sections 2 to 4: 40 smoothed Gabor responses, 40 enhanced grating cells and the colour
  # opponent values, each squashed into (0, 1).
  features: {use: parts/som-features.yaml, in: normalised}
  scaled: {use: softmax_scale, in: features}

  # Section 5: a map trained on this image, and each pixel's place on it. The units are kept,
  # so another `classes` costs only what follows.
  map: {use: batch_som, in: scaled, with: {columns: $columns, rows: $rows}}
  units: {use: best_matching_unit, in: {features: scaled, som: map}, cache: true}

  # The paper stops at the units, of which a texture takes several.
  segments:
    use: parts/som-segments.yaml
    in: {units: units, som: map}
    with: {classes: $classes, seed: $seed}
outputs:
  labels: segments
  units: units
