flowtex: 1
description: Our best supervised graph, in which small networks on four views of the image vote
params:
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  smoothing: 16.0                         # of the smoothed views, in pixels
  seed: 0
inputs: [image]
nodes:
  # In training, patchworks of the labelled images show each class beside each other one.
  collages: {use: collages, in: image, with: {count: null, seed: $seed}}
  views:
    use: parts/views.yaml
    in: {image: collages, labels: labels}
    with: {wavelengths: $wavelengths, smoothing: $smoothing, seed: $seed}

  # Training finds out which views to trust. One that gets no weight is never computed again.
  vote:
    use: learned_vote
    in:
      labels: labels
      fine: views.fine
      relative: views.relative
      context: views.context
      texture: views.texture
      regions: views.regions
      smooth_context: views.smooth_context
      smooth_regions: views.smooth_regions
  typical: {use: typical_leads, in: {evidence: vote, labels: labels}}
  weighted: {use: class_shares, in: {evidence: vote, typical: typical}, fit: training}
  decided: {use: parts/decide.yaml, in: {evidence: weighted, look: views.outline}}
outputs:
  labels: decided.labels
  confidence: decided.confidence
  probabilities: decided.probabilities
