flowtex: 1
description: The usual supervised graph, in which six views of the image vote and then teach a U-Net
params:
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  smoothing: 16.0                         # of the two broad views, in pixels
  student: 0.7                            # the U-Net's weight beside the vote; 0 saves training it
  favour: {}                              # factors on the classes' odds, such as {2: 4}
  seed: 0
inputs: [image]
nodes:
  # In training, patchworks of the labelled images show each class beside each other one.
  collages: {use: collages, in: image, with: {count: null, seed: $seed}}

  # Each view gives the log odds of every class, from one kind of feature.
  views:
    use: parts/views.yaml
    in: {image: collages, labels: labels}
    with: {wavelengths: $wavelengths, smoothing: $smoothing, seed: $seed}

  # The views are weighed by their answers on held-out labels. With few labels the prior decides,
  # and it favours the narrow views, which cannot learn a stroke's surroundings by heart. Views
  # that change nothing are dropped for speed. The last, `patterns`, ignores exposure and stays.
  vote:
    use: learned_vote
    in:
      labels: labels
      bands: views.bands
      fine: views.fine
      relative: views.relative
      smooth_context: views.smooth_context
      smooth_regions: views.smooth_regions
      patterns: views.patterns
    with: {prior: {fine: 2, relative: 2}}

  # Users label rare and common classes alike, so the map would show too much of the rare ones.
  typical: {use: typical_leads, in: {evidence: vote, labels: labels}}
  weighted: {use: class_shares, in: {evidence: vote, typical: typical}, fit: training}

  # Strokes are too few to train a U-Net, but the vote's answers around them are not. The two are
  # averaged. If the U-Net has learned all that the vote knows, the model needs no view at all.
  student:
    use: student_evidence
    in: {image: views.levelled, teacher: weighted, labels: labels, typical: typical}
    with: {sure: 5, seed: $seed}
  answer:
    use: second_opinion
    in: {evidence: weighted, opinion: student, merit: student.network}
    with: {weight: $student, alone: true}

  decided:
    use: parts/decide.yaml
    in: {evidence: answer, look: views.outline}
    with: {favour: $favour}
outputs:
  labels: decided.labels
  confidence: decided.confidence
  probabilities: decided.probabilities
