flowtex: 1
description: Edges, lines and blobs of a plane at several scales, as they are and relative to a spread
params:
  sigmas: {per_scale: [0.7, 1.4, 2.8, 5.6]}   # in pixels
inputs: [plane, spread]
nodes:
  blurred:
    use: gaussian
    in: plane
    with: {sigma: $sigmas, coarsen: true, spacing: 0.75, truncate: 3}
  derivatives: {use: derivatives, in: blurred, with: {sigma: $sigmas}}
  relative: {use: local_contrast, in: {image: derivatives, spread: spread}, with: {gain: 3}}
  moments: {use: edge_moments, in: blurred, with: {sigma: $sigmas}}
  pooled:
    use: gaussian
    in: moments
    with: {sigma: {times_scale: 2.5}, coarsen: true, spacing: 0.6, truncate: 2}
  structure: {use: edge_structure, in: {moments: pooled, spread: spread}}
outputs:
  derivatives: derivatives
  relative: relative
  pooled: pooled
  structure: structure
