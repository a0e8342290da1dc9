# The colour BCS of ChromARTex's Figure 3, with only the cells that the paper names. Each node runs
# once a scale. chromartex-completion.yaml adds the cells that illusory contours need.
flowtex: 1
description: The colour boundary contour system, from type 1 cells to completed boundaries
params:
  wavelengths: [3, 7, 24]
  width: 0.2
  orientations: 4
  passes: 2
  channels: [1, 1, 0.25]    # the weights of L-M, S-Y and I
inputs: [on, off]
nodes:
  # Simple cells, eqs 7 and 8. A response's sign stands for the pair of opposite polarity.
  contrast: {use: arithmetic, in: {a: on, b: off}, with: {op: subtract}}
  levels: {use: pyramid, in: contrast, with: {wavelengths: $wavelengths, cells: 8, max_step: 2}}
  simple:
    use: gabor
    in: levels
    with: {wavelengths: $wavelengths, width: $width, orientations: $orientations}

  # Complex cells. The first layer adds the rectified simple cells at every second cell. It filters
  # again, as keeping `simple` over the wide halo of all that follows would cost more.
  complex1:
    use: gabor_energy
    in: levels
    with: {wavelengths: $wavelengths, width: $width, orientations: $orientations, norm: l1, stride: 2}
  # The second layer joins the channels L-M, S-Y and I. End-stopped cells then mark line ends.
  complex2: {use: fuse, in: complex1, with: {dim: channel, weights: $channels}}
  real: {use: end_cuts, in: complex2}

  # The loop starts from the real contours' own competition.
  start: {use: competition, in: {contours: real}, with: {sigma: {per_scale: [4, 6, 8]}}}
  loop:
    use: chromartex-loop.yaml
    in: {real: real, boundaries: start}
    with: {sigma: {per_scale: [4, 6, 8]}, length: {per_scale: [16, 24, 32]}}
    repeat: $passes
    carry: {boundaries: boundaries}
  web: {use: collapse, in: loop.boundaries, with: {dim: orientation, how: sum}}
outputs:
  simple: simple
  oriented: loop.boundaries
  boundaries: web
