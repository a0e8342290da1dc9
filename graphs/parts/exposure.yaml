flowtex: 1
description: An image on a range of 0 to 1, at the exposure and stain of the training images
inputs: [image]
nodes:
  stretched: {use: stretch_bands, in: image, fit: training}
  slope: {use: gradient_magnitude, in: stretched}
  coarse: {use: resample, in: slope, with: {step: 4}}
  grain: {use: gaussian, in: coarse, with: {sigma: 8, truncate: 2}}
  known: {use: training_exposure, in: {image: stretched, slope: coarse, grain: grain}, fit: training}
  matched: {use: match_exposure, in: {image: stretched, slope: coarse, grain: grain, known: known}}
  compressed: {use: compress_outliers, in: matched}
outputs:
  image: compressed
  ranges: stretched.ranges
