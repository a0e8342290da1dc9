# What `classify` and `segment` see of an image. All the work at full resolution is here.
flowtex: 1
description: Colour, Gabor energy and spot energy on a coarse grid, for any number of bands
params:
  wavelengths: [2.83, 5.66, 11.3, 22.6]   # in pixels
  orientations: 6
  step: 4                                 # of the grid, in pixels
inputs: [image]
nodes:
  opponents: {use: band_opponents, in: image}
  colour: {use: resample, in: opponents.channels, with: {step: $step}}

  # Stripes, in brightness alone. Long waves are filtered on coarse grids.
  levels: {use: pyramid, in: opponents.brightness, with: {wavelengths: $wavelengths}}
  waves:
    use: gabor_energy
    in: levels
    with: {wavelengths: $wavelengths, orientations: $orientations, stride: 2, truncate: 2.5}

  # Spots and lines, bright or dark, in every channel.
  spots:
    use: spot_energy
    in: opponents.channels
    with: {surrounds: [1, 2, 4], centre: {per_scale: [0, 1, 2]}, step: $step}

  energy: {use: stack, in: {waves: waves, spots: spots}, with: {step: $step}}

  # How rough the brightness is at each scale, whatever the direction.
  any_direction: {use: collapse, in: waves, with: {dim: orientation, how: mean}}
  undirected: {use: stack, in: {waves: any_direction}, with: {step: $step}}
  roughness: {use: log_energy, in: undirected, with: {sigma: 2.5}}
outputs:
  energy: energy
  colour: colour
  roughness: roughness
  channels: opponents.channels
