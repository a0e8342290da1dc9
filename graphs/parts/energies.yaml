# What `classify` and `segment` see of an image. Nearly all their work at full resolution is here.
flowtex: 1
description: Colour, Gabor energy and spot energy on a grid of step 4, for any number of bands
params:
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # in pixels
  orientations: 6
inputs: [image]
nodes:
  opponents: {use: band_opponents, in: image}
  detail: {use: resample, in: opponents.channels, with: {step: 2}}
  colour: {use: resample, in: detail, with: {step: 4}}

  # Stripes, in brightness alone. Long waves are filtered on coarse grids.
  levels: {use: pyramid, in: opponents.brightness, with: {wavelengths: $wavelengths}}
  waves:
    use: gabor_energy
    in: levels
    with: {wavelengths: $wavelengths, orientations: $orientations, stride: 2, truncate: 2.5}

  # Spots and lines, bright or dark, in every channel. Only the finest need every pixel.
  specks: {use: spot_energy, in: opponents.channels, with: {surrounds: [1]}}
  spots: {use: spot_energy, in: detail, with: {surrounds: [2, 4], centre: {per_scale: [0, 2]}}}

  energy: {use: stack, in: {waves: waves, specks: specks, spots: spots}, with: {step: 4}}

  # What a place looks like, in a few planes: its colour, and its roughness in any direction.
  any_direction: {use: collapse, in: waves, with: {dim: orientation, how: mean}}
  undirected: {use: stack, in: {waves: any_direction}, with: {step: 4}}
  roughness: {use: log_energy, in: undirected, with: {sigma: 2.5}}
  look: {use: stack, in: {colour: colour, roughness: roughness}, with: {weights: {roughness: 0.05}}}
outputs:
  energy: energy
  look: look
  colour: colour
  detail: detail
  channels: opponents.channels
  brightness: opponents.brightness
