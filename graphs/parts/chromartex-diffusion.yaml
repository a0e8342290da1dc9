# The two chromatic diffusions of ChromARTex's Figure 3, as the channels L-M and S-Y.
flowtex: 1
description: Double opponent cells, filling-in between boundaries, and scale fusion
params:
  spread: 16.0              # how far colour diffuses where nothing stops it, in pixels
  blocking: 100.0           # how strongly boundaries resist it
  threshold: 0.2            # up to this strength they do not
  tolerance: 0.01           # how near to the steady state it gets
  inhibition: 0.25          # C and D of the double opponent cells
  baseline: 0
inputs: [on, off, boundaries]
nodes:
  # Double opponent cells: eq 3 again, on each type 2 channel against itself.
  double_on:
    use: opponent_cells
    in: on
    with: &double
      surround_sigma: {per_scale: [1.2, 5.2, 10.8]}
      inhibition: $inhibition
      baseline: $baseline
  double_off: {use: opponent_cells, in: off, with: *double}

  # Diffusion is linear, so filling in ON - OFF is the same as filling in each and subtracting.
  colour: {use: arithmetic, in: {a: double_on.on, b: double_off.on}, with: {op: subtract}}
  filled:
    use: fill_in
    in: {signal: colour, boundaries: boundaries}
    with: {spread: $spread, blocking: $blocking, threshold: $threshold, tolerance: $tolerance}
  fused: {use: fuse, in: filled, with: {dim: scale}}
outputs:
  colour: fused
