flowtex: 1
description: detect with hints from a pretrained network, for cluttered images (extra `pretrained`)
params:
  backbone: facebook/dinov2-small   # a name on the Hugging Face Hub, or a folder
  bands: null                       # the three that the network sees, such as [4, 3, 2]
  device: cpu                       # or cuda
  diameter: null                    # of a typical object, in pixels; training measures it
  steps: 500                        # of training
  valley: null                      # the fall in depth that parts two objects; training picks it
  threshold: null                   # the depth that an object must reach; training picks it
  smallest: 0.3                     # of the size of the smaller training objects; less is dropped
  seed: 0
inputs: [image]
nodes:
  exposed: {use: parts/exposure.yaml, in: image}

  # The pretrained network knows what things are, but its cells are too coarse to outline them.
  # It is run in full: stopping at 8 of DINOv2's 12 blocks loses five points of F1 on pebbles.
  features:
    use: features_for_objects
    in: exposed.image
    with: {backbone: $backbone, bands: $bands, diameter: $diameter, device: $device}
  hints: {use: object_hints, in: {features: features, labels: labels}, with: {diameter: $diameter}}

  # The rest is `detect`, whose U-Net also reads those hints.
  maps:
    use: object_maps
    in: {image: exposed.image, hints: hints, labels: labels}
    with: {diameter: $diameter, steps: $steps, views: 4, seed: $seed}
  separated:
    use: separate_objects
    in: {inside: maps.inside, depth: maps.depth, labels: labels}
    with: {diameter: $diameter, valley: $valley, threshold: $threshold, smallest: $smallest}
  numbered: {use: connected_regions, in: {labels: separated.found, cuts: separated.cuts}}
outputs:
  objects: numbered
  inside: maps.inside
  depth: maps.depth
