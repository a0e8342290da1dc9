flowtex: 1
description: classify with a pretrained network among its views, for larger patterns (extra `deep`)
params:
  backbone: facebook/dinov2-small         # a name on the Hugging Face Hub, or a folder
  bands: null                             # the three that the network sees, such as [4, 3, 2]
  step: 24                                # of the network's features, in pixels
  device: cpu                             # or cuda
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # of the Gabor filters, in pixels
  smoothing: 16.0                         # of the smoothed views, in pixels
  student: 0.7                            # the U-Net's weight; 0 saves training it
  seed: 0
inputs: [image]
nodes:
  collages: {use: collages, in: image, with: {count: null, seed: $seed}}
  views:
    use: parts/views.yaml
    in: {image: collages, labels: labels}
    with: {wavelengths: $wavelengths, smoothing: $smoothing, seed: $seed}

  # The network runs once on each place: every pass of training, and every rerun, reads the cache.
  network:
    use: pretrained
    in: {image: collages, ranges: views.ranges}
    with: {backbone: $backbone, bands: $bands, step: $step, device: $device}
    cache: true
  deep:
    use: class_evidence
    in: {labels: labels, features: network.features}
    with: &learning {hidden: 32, noise: 1.5, seed: $seed}
  halfway:
    use: class_evidence
    in: {labels: labels, features: network.halfway}
    with: *learning

  # One cell's answer is noisy, so the two are averaged, and then over the cells that are like it.
  both: {use: arithmetic, in: {a: deep, b: halfway}}
  mean: {use: arithmetic, in: both, with: {op: divide, value: 2}}
  pooled: {use: pool_alike, in: {image: mean, features: network.features}, with: {step: $step}}

  # The network's cells are coarse. Sharing the odds among places that look alike finds the borders.
  finer_deep: {use: resample, in: pooled, with: {step: 4}}
  smooth_deep:
    use: parts/neighbours.yaml
    in: {scores: finer_deep, look: views.look}
    with: {sigma: $smoothing}

  # Where stain, light or land are new, the classes' own looks nearby are a safer guide.
  prototypes:
    use: local_prototypes
    in: {evidence: mean, features: network.features}
    with: {step: $step}
  local: {use: second_opinion, in: {evidence: pooled, opinion: prototypes}, with: {weight: 1.5}}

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
      deep: local
      smooth_deep: smooth_deep
    with: {lenience: 0.5}
  typical: {use: typical_leads, in: {evidence: vote, labels: labels}}
  weighted: {use: class_shares, in: {evidence: vote, typical: typical}, fit: training}

  # Wide views blur the borders. Each is drawn towards the brightness halfway between its sides.
  likeness: {use: local_likeness, in: {evidence: weighted, image: views.brightness}}
  sharpened: {use: arithmetic, in: {a: weighted, b: likeness}}

  # A U-Net learns from those answers, around the labels, what shapes the classes have.
  student:
    use: student_evidence
    in: {image: views.levelled, teacher: sharpened, labels: labels}
    with: {seed: $seed}
  shaped:
    use: second_opinion
    in: {evidence: sharpened, opinion: student, merit: student.network}
    with: {weight: $student}

  # The vote trusts the prototypes only as far as the training images need them. Others need more.
  adapted: {use: second_opinion, in: {evidence: shaped, opinion: prototypes}, with: {weight: 0.09}}
  decided: {use: parts/decide.yaml, in: {evidence: adapted, look: views.outline}}
outputs:
  labels: decided.labels
  confidence: decided.confidence
  probabilities: decided.probabilities
