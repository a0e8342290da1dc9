flowtex: 1
description: The SOM paper's texture and colour features (sections 2 to 4), from a normalised image
params:
  wavelengths: [2.83, 5.66, 11.3, 22.6, 45.3]
  orientations: 8
  colour_sigma: 8
  step: 4                 # the features meet on a grid of this many pixels
  # Weights. A feature set of weight 0 is not computed.
  gabor: 1
  gratings: 1
  colour: 2
  hsi: 0                  # the paper's other colour space
  real_gabor: 0           # the unsmoothed responses of its Table 1
inputs: [image]
nodes:
  grey: {use: luminance, in: image}

  # Smoothed Gabor responses (sections 2.1 and 4.1). Sigma is 0.56 wavelengths, so this blur is
  # 2 sigma. Each scale is filtered on the coarsest grid that holds it.
  octaves: {use: pyramid, in: grey, with: {wavelengths: $wavelengths, cells: 2.8}}
  energy:
    use: gabor_energy
    in: octaves
    with: {wavelengths: $wavelengths, orientations: $orientations, aspect: 0.5, stride: 2}
  smoothed:
    use: gaussian
    in: energy
    with: {sigma: {times_scale: 1.12}, coarsen: true, spacing: 1.3, truncate: 2.5}
  real:
    use: gabor
    in: grey
    with: {wavelengths: $wavelengths, orientations: $orientations, aspect: 0.5, phases: [even]}

  # Enhanced grating cells (sections 2.2 and 2.3). They look at single bars, so their grids are
  # twice as fine.
  enhanced: {use: equalise, in: grey}                                                     # eq 8
  enhanced_octaves: {use: pyramid, in: enhanced, with: {wavelengths: $wavelengths, cells: 5.6}}
  bank:                                                                                   # eqs 1, 2
    use: gabor
    in: enhanced_octaves
    with:
      wavelengths: $wavelengths
      orientations: $orientations
      aspect: 0.5
      phases: [even, envelope]
  simple: {use: simple_cells, in: bank}                                                   # eq 3
  subunits: {use: grating_subunits, in: simple, with: {wavelength: {times_scale: 1}}}     # eqs 4-6
  grating_cells:                                                                   # eq 7, 5 sigma
    use: gaussian
    in: subunits
    with: {sigma: {times_scale: 2.8}, coarsen: true, truncate: 2.5}

  # Colour (section 4.2). A grey image gives its brightness alone.
  opponents: {use: colour_opponents, in: image}                                           # eq 9
  mean_opponents:
    use: gaussian
    in: opponents
    with: {sigma: $colour_sigma, coarsen: true, max_step: $step}
  hsi: {use: hsi, in: image}
  mean_hsi: {use: gaussian, in: hsi, with: {sigma: $colour_sigma, coarsen: true, max_step: $step}}

  stack:
    use: stack
    in:
      gabor: smoothed
      gratings: grating_cells
      colour: mean_opponents
      hsi: mean_hsi
      real_gabor: real
    with:
      weights:
        {gabor: $gabor, gratings: $gratings, colour: $colour, hsi: $hsi, real_gabor: $real_gabor}
      step: $step
outputs:
  features: stack
