site_name: nabu_rings
site_description: Fast ring artefact removal for tomography, on CPU and CUDA
strict: true
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: "*.py"

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site; Pygments colours the code instead
extra_css: [style.css]

nav:
  - Getting started: index.md
  - Using it:
      - Seeing the result: seeing.md
      - Files: formats.md
      - Other instruments and formats: instruments.md
      - Outputs and volumes: outputs.md
      - The flat-field and the detector model: model.md
      - A whole beamtime: batch.md
      - Reconstructed slices: slices.md
      - GPUs: cuda.md
      - In a pipeline: pipelines.md
      - On a cluster: distributed.md
      - From other programs: migrating.md
  - Methods:
      - Auto: auto.md
      - The classic methods: methods.md
  - Measurements:
      - Image quality: quality.md
      - Speed: performance.md
  - Reference:
      - Command line: cli.md
      - Python: api.md
      - Architecture: architecture.md
      - Papers and credit: references.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - attr_list
  - mkdocs-click
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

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
            show_root_heading: true
            show_source: false
