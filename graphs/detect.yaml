flowtex: 1
description: Learns from about a hundred outlined objects to find and number each one, though they touch
params:
  diameter: null    # of a typical object, in pixels; training measures it
  steps: 500        # of training
  valley: null      # the fall in depth that parts two objects; training picks it
  threshold: null   # the depth that an object must reach; training picks it
  smallest: 0.3     # of the size of the smaller training objects; less is dropped
  seed: 0
inputs: [image]
nodes:
  exposed: {use: parts/exposure.yaml, in: image}

  # A pretrained U-Net learns to tell for each pixel whether it is inside an object, and how deep.
  maps:
    use: object_maps
    in: {image: exposed.image, labels: labels}
    with: {diameter: $diameter, steps: $steps, seed: $seed}

  # Each summit of the depth is an object.
  separated:
    use: separate_objects
    in: {inside: maps.inside, depth: maps.depth, labels: labels}
    with: {diameter: $diameter, valley: $valley, threshold: $threshold, smallest: $smallest}
  numbered: {use: connected_regions, in: {labels: separated.found, cuts: separated.cuts}}
outputs:
  objects: numbered
  inside: maps.inside
  depth: maps.depth
