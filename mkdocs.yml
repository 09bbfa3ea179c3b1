site_name: bagwise
site_description: Multiple-instance learning for medical imaging
# The site then works from a folder, without a server.
use_directory_urls: false
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]
validation:
  links:
    anchors: warn
    unrecognized_links: warn

theme:
  name: material
  # The theme's own fonts would be fetched from the network.
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - admonition
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: ["docs/hooks.py:DoctestExamples"]
            # One entry may describe several arguments, as in "image_size, windows: ...".
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Start:
      - getting-started.md
      - concepts.md
      - "Tutorial: from scans to a model": tutorial-scans.md
      - "Tutorial: methods in Python": tutorial-python.md
  - How to:
      - Find the command for a job: how-to.md
      - Prepare a label sheet: labels.md
      - Train: training.md
      - Predict: predict.md
      - Outline bleeds: outlines.md
      - Review scans: review.md
      - Evaluate: evaluate.md
      - Calibrate: calibrate.md
      - Run a local study: local-study.md
      - Compare models: compare.md
      - Listen beside a PACS: listen.md
      - Use other kinds of image: tasks.md
      - Use feature bags: features.md
      - Work with whole slides: slides.md
      - Work from Python: python.md
      - Add your own model: extending.md
      - Export to ONNX: export.md
  - Reference:
      - commands.md
      - api.md
      - models.md
      - The neural baselines: baselines.md
      - scans.md
      - Head CT: hemorrhage.md
      - starter.md
      - conformance.md
  - Benchmarks:
      - The hemorrhage model: accuracy.md
      - benchmarks.md
      - speed.md
  - About:
      - papers.md
      - bibliography.md
      - changelog.md
      - contributing.md
