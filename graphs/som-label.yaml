flowtex: 1
description: Supervised labelling of an image's segments by a labelled self-organising map
params:
  segments: 12            # how many segments an image is cut into; keep it above its classes
  blob: 24                # regions smaller than a square of this side are merged away; 0 keeps them
  seed: 0
inputs: [image]
nodes:
  normalised: {use: normalise, in: image, fit: training}

  # Sections 2 to 4, less the two coarsest scales: they span a whole photograph, so they learn
  # what a class is found beside and not what it looks like.
  features:
    use: parts/som-features.yaml
    in: normalised
    with: {wavelengths: [2.83, 5.66, 11.3], gratings: 0.5, colour: 3}

  # Section 6: a 10 x 10 map of the training images, whose units count their samples' labels.
  # Section 7: units of mixed classes get a child map.
  scaled: {use: softmax_scale, in: features, fit: training}
  map: {use: batch_som, in: scaled, with: {columns: 10, rows: 10, samples: 6000}, fit: training}
  units: {use: best_matching_unit, in: {features: scaled, som: map}}
  probabilities:
    use: labelled_map
    in: {features: scaled, units: units, som: map, labels: labels}
    with: {samples: 6000}
    cache: true

  # Section 5: the image's own map cuts it into segments, knowing nothing of the classes.
  own_scaled: {use: softmax_scale, in: features}
  own_map: {use: batch_som, in: own_scaled, with: {columns: 6, rows: 6}}
  own_units: {use: best_matching_unit, in: {features: own_scaled, som: own_map}, cache: true}
  segments:
    use: parts/som-segments.yaml
    in: {units: own_units, som: own_map}
    with: {classes: $segments, seed: $seed}

  # Section 6: a segment takes the class whose probabilities have the largest sum over it, and
  # small blobs that of their surroundings.
  voted: {use: vote, in: {segments: segments, scores: probabilities}, cache: true}
  area: {use: region_area, in: voted.labels}
  merged: {use: merge_blobs, in: {labels: voted.labels, area: area}, with: {size: $blob}}

  # For comparison: each pixel on its own.
  unsegmented: {use: argmax, in: probabilities}
outputs:
  labels: merged
  probabilities: probabilities
  segments: segments
  unsegmented: unsegmented.labels
