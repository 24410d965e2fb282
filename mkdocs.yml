site_name: qtorch
site_description: Quantum layers for PyTorch

nav:
  - Tutorials:
      - index.md
      - installing.md
      - from-pennylane.md
      - from-qiskit.md
      - training.md
      - own-networks.md
      - derivatives.md
  - Guides:
      - Circuits:
          - torch-layer.md
          - qnodes.md
          - accelerators.md
          - noise.md
          - shots.md
          - states.md
          - analysis.md
          - pitfalls.md
      - Training:
          - python.md
          - scores.md
          - checkpoints.md
          - serving.md
          - high-precision.md
          - formulas.md
      - Hardware:
          - hardware-planning.md
          - braket.md
          - openqasm.md
  - Reference:
      - fourier-layer.md
      - qsp-layers.md
      - phase-finding.md
      - backends.md
      - tables.md
      - defaults.md
      - benchmarks.md
      - architecture.md
      - api.md

exclude_docs: |
  timings/
  *.py

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.expand, content.code.copy]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            merge_init_into_class: true

markdown_extensions:
  - admonition
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.snippets: {base_path: docs, check_paths: true}
  - pymdownx.superfences
  - toc: {permalink: true}

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-chtml.js
