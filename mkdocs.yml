site_name: flowtex
site_description: Colour and texture analysis of images and volumes too large for memory
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Getting started:
      - index.md
      - getting-started.md
      - Walk-throughs:
          - walkthroughs/land-cover.md
          - walkthroughs/tissue.md
          - walkthroughs/positive-fraction.md
          - walkthroughs/micrograph.md
  - How to:
      - Map an image:
          - how-to/open-images.md
          - how-to/paint.md
          - how-to/classify.md
          - how-to/training.md
          - how-to/pretrained.md
          - how-to/segment.md
      - Get numbers:
          - how-to/objects.md
          - how-to/counting.md
          - how-to/detect.md
          - how-to/classify-objects.md
          - how-to/paint-objects.md
          - how-to/areas.md
      - Scale up:
          - how-to/batches.md
          - how-to/stacks.md
          - how-to/paint-volumes.md
          - how-to/large-images.md
      - Build your own:
          - how-to/python.md
          - how-to/graphs.md
          - how-to/builder.md
          - how-to/composing.md
          - how-to/learners.md
          - how-to/custom-nodes.md
          - how-to/networks.md
          - how-to/segmenters.md
          - how-to/seeing.md
  - Reference:
      - Running:
          - reference/commands.md
          - reference/window.md
          - reference/models.md
          - reference/pretrained.md
          - reference/scores.md
          - reference/objects.md
          - reference/detect.md
          - reference/resources.md
      - Files:
          - reference/inputs.md
          - reference/labels.md
          - reference/stacks.md
          - reference/outputs.md
      - Graphs and code:
          - reference/graphs.md
          - reference/nodes.md
          - reference/networks.md
          - reference/node-options.md
          - reference/node-types.md
          - reference/api.md
      - reference/glossary.md
  - Explanation:
      - explanation/benchmarks.md
      - explanation/architecture.md
      - explanation/classify.md
      - explanation/segment.md
      - explanation/chromartex.md
      - explanation/som.md
