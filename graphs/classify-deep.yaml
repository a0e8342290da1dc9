flowtex: 1
description: classify with DINOv2 among its views, for larger patterns (extra `pretrained`)
params:
  backbone: facebook/dinov2-small         # a name on the Hugging Face Hub, or a folder
  bands: null                             # the three that the network sees, such as [4, 3, 2]
  step: 24                                # of the network's features, in pixels
  device: cpu                             # or cuda
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  smoothing: 16.0                         # of the broad views, in pixels
  student: 0.7                            # the U-Net's weight; 0 saves training it
  favour: {}                              # factors on the classes' odds, such as {2: 4}
  seed: 0
inputs: [image]
nodes:
  collages: {use: collages, in: image, with: {count: null, seed: $seed}}
  views:
    use: parts/views.yaml
    in: {image: collages, labels: labels}
    with: {wavelengths: $wavelengths, smoothing: $smoothing, seed: $seed}

  # The network runs once on each place: its windows are stored for every later pass to read.
  # The last third of a transformer adds nothing to the accuracy here, so it is not run.
  network:
    use: pretrained
    in: {image: collages, ranges: views.ranges}
    with: {backbone: $backbone, bands: $bands, step: $step, stage: 0.67, device: $device}
  deep:
    use: class_evidence
    in: {labels: labels, features: network.features}
    with: {hidden: 32, noise: 1.5, seed: $seed}

  # The network's cells are coarse and their answers noisy. So the odds are shared, first among the
  # cells with like features, and then among the places that look alike, which finds the borders.
  pooled: {use: pool_alike, in: {image: deep, features: network.features}, with: {step: $step}}
  finer_deep: {use: resample, in: pooled, with: {step: 4}}
  smooth_deep:
    use: parts/neighbours.yaml
    in: {scores: finer_deep, look: views.look}
    with: {sigma: $smoothing}

  # The rest is `classify` with that view in place of `context`. The student never stands alone.
  vote:
    use: learned_vote
    in:
      labels: labels
      bands: views.bands
      fine: views.fine
      relative: views.relative
      smooth_regions: views.smooth_regions
      smooth_deep: smooth_deep
      patterns: views.patterns
    with: {prior: {fine: 2, relative: 2}}
  typical: {use: typical_leads, in: {evidence: vote, labels: labels}}
  weighted: {use: class_shares, in: {evidence: vote, typical: typical}, fit: training}
  student:
    use: student_evidence
    in: {image: views.levelled, teacher: weighted, labels: labels, typical: typical}
    with: {sure: 5, seed: $seed}
  answer:
    use: second_opinion
    in: {evidence: weighted, opinion: student, merit: student.network}
    with: {weight: $student, in_volumes: false}

  decided:
    use: parts/decide.yaml
    in: {evidence: answer, look: views.outline}
    with: {favour: $favour}
outputs:
  labels: decided.labels
  confidence: decided.confidence
  probabilities: decided.probabilities
