# The colour BCS of ChromARTex's Figure 3, with two more kinds of cell, for line ends and texture
# borders. Each scale completes what it sees best: the small one a row of line ends, the medium one
# the gap between two corners, and the large one the border between two textures.
flowtex: 1
description: The colour boundary contour system, from type 1 cells to illusory contours
params:
  wavelengths: [3, 7, 24]
  width: 0.2
  orientations: 4
  passes: 2
inputs: [on, off]
nodes:
  contrast: {use: arithmetic, in: {a: on, b: off}, with: {op: subtract}}
  levels: {use: pyramid, in: contrast, with: {wavelengths: $wavelengths, cells: 8, max_step: 2}}

  # Simple cells, eqs 7 and 8. A response's sign stands for the pair of opposite polarity. The
  # pattern has room for one channel a scale: the small one reads I, the medium S-Y, the large L-M.
  channel:
    use: fuse
    in: levels
    with: {dim: channel, weights: {per_scale: [[0, 0, 1], [0, 1, 0], [1, 0, 0]]}}
  simple:
    use: gabor
    in: channel
    with: {wavelengths: $wavelengths, width: $width, orientations: $orientations}

  # Complex cells. The first layer adds every channel's rectified simple cells, at every second
  # cell. The second joins the channels L-M, S-Y and I. It and the loop's result are kept, or the
  # loop's halo and filling-in's would add up, and all above be computed four times over.
  complex1:
    use: gabor_energy
    in: levels
    with: {wavelengths: $wavelengths, width: $width, orientations: $orientations, norm: l1, stride: 2}
  complex2: {use: fuse, in: complex1, with: {dim: channel, weights: [1, 1, 0.25]}, cache: true}

  # The real contours, with end cuts at the small scale and texture borders at the large.
  cuts: {use: end_cuts, in: complex2, with: {gain: {per_scale: [1.5, 0, 0]}}}
  pooled: {use: resample, in: complex2, with: {step: 4}}
  borders: {use: texture_borders, in: pooled}
  weighted: {use: pointwise, in: borders, with: {gain: {per_scale: [0, 0, 14]}}}
  real: {use: arithmetic, in: {a: cuts, b: weighted}}

  # Corners and line ends, found at the medium scale and handed to each scale on its own grid.
  medium: {use: fuse, in: complex2, with: {dim: scale, weights: [0, 1, 0]}}
  corners: {use: line_ends, in: medium}
  ends: {use: resample, in: corners, with: {step: {per_scale: [2, 2, 4]}}}

  # The loop starts from the real contours' own competition.
  start:
    use: competition
    in: {contours: real}
    with: &rivalry
      sigma: {per_scale: [8, 4, 14]}
      tuning: {per_scale: [15, 45, 45]}
      decay: {per_scale: [0.35, 0.07, 0.01]}
  loop:
    use: chromartex-completion-loop.yaml
    in: {real: real, ends: ends, boundaries: start}
    with: *rivalry
    repeat: $passes
    carry: {boundaries: boundaries}
  web: {use: collapse, in: loop.boundaries, with: {dim: orientation, how: sum}, cache: true}
outputs:
  simple: simple
  oriented: loop.boundaries
  boundaries: web
