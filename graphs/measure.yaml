flowtex: 1
description: A table of a label image's objects or, given zones, of each class's area in each zone
params:
  classes: []     # to measure, by name or id. By default all but a background and names like Ignore*
  neighbours: 4   # 8 also joins pixels that share only a corner
  numbered: auto  # true if each id is one object whatever its parts, false if ids are classes
  split: false    # whether to cut touching objects apart
  depth: 1.0      # by which a neck must be narrower on each side to be cut, in pixels
inputs: [map, image?, zones?]
nodes:
  things:  {use: select_classes, in: map, with: {keep: $classes, leave_out: ["*", "(background)"]}}
  cuts:    {use: necks, in: things, with: {depth: $depth}}
  regions:
    use: connected_regions
    in: {labels: things, cuts: cuts}
    with: {neighbours: $neighbours, numbered: $numbered, split: $split}
  borders: {use: object_borders, in: regions}
  rows:
    use: measure_objects
    in:
      labels: things
      objects: regions
      length: borders.length
      at_edge: borders.at_edge
      image: image
      zones: zones

  cover: {use: select_classes, in: map, with: {keep: $classes, leave_out: ["*"]}}
  zoned: {use: zone_areas, in: {labels: cover, zones: zones, image: image}}
outputs:
  areas: zoned    # Only with zones. Without them, the next one is the first.
  objects: rows
  numbers: regions
