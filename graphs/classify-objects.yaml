flowtex: 1
description: Learns each object's class from a few clicks, by shape, intensity, texture and neighbours
params:
  classes: []     # if `objects` is a map, those whose regions are the objects. By default the clicked
  numbered: auto  # true if each id of `objects` is one object whatever its parts
  ring: 4         # how far around each object its surroundings are measured: in pixels, or such as 2um
  seed: 0
inputs: [image, objects]
nodes:
  things:  {use: select_classes, in: objects, with: {keep: $classes, leave_out: ["*", "(background)"]}}
  regions: {use: connected_regions, in: things, with: {numbered: $numbered, mixed: $classes}}
  borders: {use: object_borders, in: regions}
  # A node between them lets the measurements follow --range, as a model's features must.
  bands:   {use: arithmetic, in: image, with: {value: 0}, cache: false}
  rows:
    use: measure_objects
    in:
      labels: things
      objects: regions
      length: borders.length
      at_edge: borders.at_edge
      image: bands

  hulls:       {use: object_hulls, in: {objects: regions, table: rows}}
  intensities: {use: object_intensities, in: {objects: regions, image: bands, table: rows}}
  textures:    {use: object_textures, in: {objects: regions, image: bands, table: rows}}
  grown:       {use: grow_objects, in: regions, with: {distance: $ring}}
  rings:       {use: object_means, in: {objects: grown.rings, image: bands}}
  features:
    use: object_features
    in: {table: rows, hulls: hulls, bands: intensities, textures: textures, rings: rings}

  learned:
    use: learn_object_classes
    in: {objects: regions, labels: labels, features: features}
    with: {seed: $seed}
  table:   {use: classify_objects, in: {learned: learned, features: features, table: rows}}
  painted: {use: paint_classes, in: {objects: regions, table: table}}
  counted: {use: count_objects, in: {objects: regions, table: table}}
outputs:
  classified: painted.classified  # 1000 * object + class, which `measure` reads
  labels: painted.labels
  objects: table
  counts: counted
