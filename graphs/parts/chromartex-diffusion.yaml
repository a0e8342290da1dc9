# The two chromatic diffusions of ChromARTex's Figure 3, as the channels L-M and S-Y.
flowtex: 1
description: Double opponent cells, filling-in between boundaries, and scale fusion
params:
  spread: 16.0              # how far colour diffuses where nothing stops it, in pixels
inputs: [on, off, boundaries]
nodes:
  # Double opponent cells: eq 3 again, on each type 2 channel against itself.
  double_on:
    use: opponent_cells
    in: on
    with: {surround_sigma: {per_scale: [1.2, 5.2, 10.8]}, inhibition: 0.25, baseline: 0}
  double_off:
    use: opponent_cells
    in: off
    with: {surround_sigma: {per_scale: [1.2, 5.2, 10.8]}, inhibition: 0.25, baseline: 0}

  # Diffusion is linear, so filling in ON - OFF is the same as filling in each and subtracting.
  colour: {use: arithmetic, in: {a: double_on.on, b: double_off.on}, with: {op: subtract}}
  filled: {use: fill_in, in: {signal: colour, boundaries: boundaries}, with: {spread: $spread}}
  fused: {use: fuse, in: filled, with: {dim: scale}}
outputs:
  colour: fused
