flowtex: 1
description: Every band on a range of 0 to 1, whatever its unit, and without hot pixels
params:
  fit: image   # or training, to keep the ranges in the model
  least_span: 0.0
  samples: 20000
  limit: null
inputs: [image]
nodes:
  stretched:
    use: stretch_bands
    in: image
    fit: $fit
    with: {least_span: $least_span, samples: $samples, limit: $limit}
  mended: {use: mend_hot_pixels, in: stretched}
outputs:
  image: mended
  ranges: stretched.ranges
