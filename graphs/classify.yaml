flowtex: 1
description: The usual supervised graph, in which six views of the image vote and then teach a U-Net
params:
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  smoothing: 16.0                         # of the views `context` and `regions`, in pixels
  student: 0.7                            # the U-Net's weight, where the vote has 1; 0 trains none
  favour: {}                              # factors on the odds, by class id, such as {2: 4}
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

  # Each view gets a weight, which is fitted to held-out labels. With few labels the weights stay
  # near `prior`. That doubles `fine` and `relative`, which see little of a stroke's surroundings
  # and so overfit least. Views that change nothing are dropped for speed. The last one is never
  # dropped, so that place goes to `patterns`, which works at any exposure.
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
  # `typical` measures how clearly each class wins on held-out labels. With that, `weighted`
  # estimates how common each class is, and lowers the odds of the rare ones.
  typical: {use: typical_leads, in: {evidence: vote, labels: labels}}
  weighted: {use: class_shares, in: {evidence: vote, typical: typical}, fit: training}

  # Strokes are too few to train a U-Net, so the student also learns from the vote's map around them.
  # `answer` averages the student and the vote. If the student copies the vote closely enough, it
  # is used alone and no view is computed. `student.network` holds training's verdict on that.
  student:
    use: student_evidence
    in: {image: views.levelled, teacher: weighted, labels: labels, typical: typical}
    with: {sure: 5, seed: $seed}
  answer:
    use: second_opinion
    in: {evidence: weighted, opinion: student, merit: student.network}
    with: {weight: $student, alone: true, in_volumes: false}

  # This applies `favour`, picks the likeliest class, and warns of images unlike those of training.
  decided:
    use: parts/decide.yaml
    in: {evidence: answer, look: views.outline}
    with: {favour: $favour}
outputs:
  labels: decided.labels
  confidence: decided.confidence
  probabilities: decided.probabilities
