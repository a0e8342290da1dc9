# The SOM paper's segmentation as printed: no weights, colour from single pixels, and no use of a
# pixel's neighbours. What our copy of it lacks is in docs/explanation/som.md. `som` is faster.
flowtex: 1
description: The SOM paper's segmentation with every printed constant and none of our retuning
params:
  classes: null           # how many segments; null chooses from 2 to 12
  columns: 8              # it prints 4 x 2, 4 x 4, 8 x 7 and 8 x 9 for 2, 4, 5 and 9 textures
  rows: 9
  seed: 0
inputs: [image]
nodes:
  normalised: {use: normalise, in: image}
  features:
    use: parts/som-features.yaml
    in: normalised
    with: {orientations: 8, gabor: 1, gratings: 1, colour: 1, colour_sigma: 0, step: 1}
  scaled: {use: softmax_scale, in: features}
  map: {use: batch_som, in: scaled, with: {columns: $columns, rows: $rows}}
  units: {use: best_matching_unit, in: {features: scaled, som: map}, cache: true}

  # The paper stops at the units. Grouping them is ours, and leaves their borders as they are.
  segments:
    use: parts/som-segments.yaml
    in: {units: units, som: map}
    with: {classes: $classes, sigma: 0, seed: $seed}
outputs:
  labels: segments
  units: units
