site_name: torchml
site_description: Exact quantile trees and forests, calibrated intervals, and a differentiable Ridge.

nav:
  - Getting started: index.md
  - Guide:
      - Which model: models.md
      - Quantiles: quantiles.md
      - Intervals: intervals.md
      - Forecasting: forecasting.md
      - Trees and forests: trees.md
      - Reading trees, and plots: reading-trees.md
      - Explaining predictions: explaining.md
      - Ridge: ridge.md
      - Tables: tables.md
      - Saving: saving.md
      - Serving without Python: serving.md
      - Dask: dask.md
      - Moving from other libraries: moving.md
  - API reference: reference.md
  - Benchmarks: benchmarks.md
  - Limits: limits.md
  - Internals:
      - The split search: split-search.md
      - Architecture: architecture.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
