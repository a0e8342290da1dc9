flowtex: 1
description: Tables of a label image's objects, their counts, or each class's area in each zone
params:
  classes: []     # to measure, by name or id. By default all but a background and names like Ignore*
  columns: []     # further groups of columns: any of intensity, shape and neighbours, or all
  stains: null    # H-E or H-DAB, to measure each stain's density in place of red, green and blue
  white: null     # the value of bare glass, which stains need unless the image has 8 bits
  grow: 0         # how far to grow each object into a cell: in pixels, or such as 5um
  rule: null      # sorts the objects into classes, such as "mean_dab > 0.2"
  neighbours: 4   # 8 also joins pixels that share only a corner
  numbered: auto  # true if each id is one object whatever its parts, false if ids are classes
  split: false    # whether to cut touching objects apart
  depth: auto     # or how much narrower on each side a neck must be: in pixels, or such as 1um
inputs: [map, image?, zones?]
nodes:
  things:  {use: select_classes, in: map, with: {keep: $classes, leave_out: ["*", "(background)"]}}
  cuts:    {use: necks, in: things, with: {depth: $depth}}
  regions:
    use: connected_regions
    in: {labels: things, cuts: cuts}
    with: {neighbours: $neighbours, numbered: $numbered, split: $split}
  bands:   {use: separate_stains, in: image, with: {stains: $stains, white: $white}, cache: false}

  borders: {use: object_borders, in: regions}
  rows:
    use: measure_objects
    in:
      labels: things
      objects: regions
      length: borders.length
      at_edge: borders.at_edge
      image: bands
      zones: zones

  # Each of these is computed only if the settings ask for its columns.
  hulls:       {use: object_hulls, in: {objects: regions, table: rows}}
  intensities: {use: object_intensities, in: {objects: regions, image: bands, table: rows}}
  grown:       {use: grow_objects, in: regions, with: {distance: $grow}}
  cell_rows:   {use: object_means, in: {objects: grown.cells, image: bands}}
  cell_bands:  {use: object_intensities, in: {objects: grown.cells, image: bands, table: cell_rows}}
  ring_rows:   {use: object_means, in: {objects: grown.rings, image: bands}}
  ring_bands:  {use: object_intensities, in: {objects: grown.rings, image: bands, table: ring_rows}}
  table:
    use: object_table
    in:
      table: rows
      hulls: hulls
      bands: intensities
      cells: cell_rows
      cell_bands: cell_bands
      rings: ring_rows
      ring_bands: ring_bands
      numbering: regions.borders
    with: {classes: $classes, columns: $columns, grow: $grow, rule: $rule, needs_image: $stains}

  counted:
    use: count_objects
    in: {objects: regions, table: table, zones: zones, numbering: regions.borders}
  painted: {use: paint_classes, in: {objects: regions, table: table}}

  cover: {use: select_classes, in: map, with: {keep: $classes, leave_out: ["*"]}}
  zoned: {use: zone_areas, in: {labels: cover, zones: zones, image: bands}, with: {classes: $classes}}
outputs:
  areas: zoned    # Only with zones. Without them, the next one is the first.
  objects: table
  counts: counted
  numbers: regions
  classified: painted.classified
  labels: painted.labels
  cells: grown.cells
  rings: grown.rings
