# One pass of the loop in chromartex-completion.yaml. Repeat it, carrying `boundaries`.
flowtex: 1
description: Bipole cells join boundaries and line ends, which compete again with the real contours
params: {sigma: 4.0, tuning: 45.0, decay: 0.04}   # of the competition
inputs: [real, ends, boundaries]
nodes:
  cooperation:
    use: bipole
    in: {boundaries: boundaries, ends: ends}
    with:
      length: {per_scale: [8, 42, 52]}
      flare: {per_scale: [0.15, 0.08, 0.05]}
      saturation: {per_scale: [0.04, 0.075, 0.1]}
      impermeability: {per_scale: [0.2, 1.2, 0.25]}
      ceiling: {per_scale: [1, 0.06, 0.18]}
      end_gain: {per_scale: [0, 10, 8]}
  competition:
    use: competition
    in: {contours: real, feedback: cooperation}
    with: {sigma: $sigma, tuning: $tuning, decay: $decay, gain: {per_scale: [1.5, 2, 0.35]}}
outputs:
  boundaries: competition
