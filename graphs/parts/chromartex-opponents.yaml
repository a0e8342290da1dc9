# ChromARTex's Figure 2. Everything after the cones exists at three scales.
flowtex: 1
description: The colour opponent system, from RGB to type 1 and type 2 ON and OFF cells
params:
  decay: 0.2                # A and D of the type 2 cells
  baseline: 0.25
inputs: [rgb]
nodes:
  cones: {use: cones, in: rgb}

  # A small centre against a wider surround: contrast, for contours and texture.
  type1:
    use: opponent_cells
    in: cones
    with:
      pairs: [[L, M], [S, Y], [I, I]]
      centre_sigma: 0.3
      surround_sigma: {per_scale: [0.5, 1.0, 1.8]}

  # Two cones over one field: the surface's own colour, for diffusion, which needs no fine grid.
  coarse: {use: resample, in: cones, with: {step: 2}}
  type2:
    use: opponent_cells
    in: coarse
    with:
      pairs: [[L, M], [S, Y]]
      centre_sigma: {per_scale: [0.3, 0.8, 1.6]}
      surround_sigma: {per_scale: [0.3, 0.8, 1.6]}
      decay: $decay
      baseline: $baseline
outputs:
  type1_on: type1.on
  type1_off: type1.off
  type2_on: type2.on
  type2_off: type2.off
