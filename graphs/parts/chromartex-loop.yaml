# One pass of the loop in ChromARTex's Figure 3. Repeat it, carrying `boundaries`.
flowtex: 1
description: Bipole cells complete the boundaries, which then compete again with the real contours
params:
  sigma: 4.0                # of the competition's surround, in pixels
  length: 16.0              # of a bipole's lobe, in pixels
inputs: [real, boundaries]
nodes:
  cooperation: {use: bipole, in: boundaries, with: {length: $length}}
  competition:
    use: competition
    in: {contours: real, feedback: cooperation}
    with: {sigma: $sigma}
outputs:
  boundaries: competition
