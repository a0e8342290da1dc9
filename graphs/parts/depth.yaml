flowtex: 1
description: Sheets, tubes, blobs and tones of a volume, as they are and against their surroundings
params:
  sigmas: {per_scale: [1.2, 2.8, 5.6]}   # in pixel widths
inputs: [brightness, channels, spread, ground]
nodes:
  # The blurs are stored, or each thin tile of the views would blur all the planes around it again.
  blurred:
    use: gaussian_3d
    in: brightness
    with: &blur {sigma: $sigmas, coarsen: true, spacing: 0.75, truncate: 2.5}
    cache: true
  shapes: {use: derivatives_3d, in: blurred, with: {sigma: $sigmas}}
  relative: {use: local_contrast, in: {image: shapes, spread: spread}, with: {gain: 3}}
  tone: {use: gaussian_3d, in: channels, with: *blur, cache: true}
  tint: {use: local_contrast, in: {image: tone, mean: ground, spread: spread}, with: {gain: 2}}
outputs:
  shapes: shapes
  relative: relative
  tone: tone
  tint: tint
