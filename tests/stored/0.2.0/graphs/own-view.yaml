flowtex: 1
nodes:
  views:    {use: parts/views.yaml, in: {image: image, labels: labels}}
  median:   {use: median, in: image, with: {radius: 2}}
  mine:     {use: class_evidence, in: {labels: labels, median: median}}
  vote:     {use: learned_vote, in: {labels: labels, fine: views.fine, texture: views.texture, mine: mine}}
  typical:  {use: typical_leads, in: {evidence: vote, labels: labels}}
  weighted: {use: class_shares, in: {evidence: vote, typical: typical}, fit: training}
  decided:  {use: parts/decide.yaml, in: {evidence: weighted, look: views.outline}}
outputs:
  labels: decided.labels
