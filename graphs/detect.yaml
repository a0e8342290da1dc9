flowtex: 1
description: Learns from about a hundred outlined objects to find and number each one, though they touch
params:
  diameter: null    # of a typical object, in pixels; training measures it
  steps: 1500       # of training
  views: 2          # mirror images that the network's answer is averaged over, up to 4
  valley: 0.06      # raise it if single objects are cut in two, lower it if neighbours are joined
  threshold: 0.45   # raise it if there are false objects, lower it if faint ones are missed
  seed: 0
inputs: [image]
nodes:
  exposed: {use: parts/exposure.yaml, in: image}

  # A U-Net tells for each pixel whether it is inside an object, and how deep.
  maps:
    use: object_maps
    in: {image: exposed.image, labels: labels}
    with: {diameter: $diameter, steps: $steps, views: $views, seed: $seed}

  # Each summit of the depth is an object.
  separated:
    use: separate_objects
    in: {inside: maps.inside, depth: maps.depth, network: maps.network}
    with: {diameter: $diameter, valley: $valley, threshold: $threshold}
  numbered: {use: connected_regions, in: {labels: separated.found, cuts: separated.cuts}}
outputs:
  objects: numbered
  inside: maps.inside
  depth: maps.depth
