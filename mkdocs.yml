# `mkdocs build --strict` writes the site to site/, and `mkdocs serve` shows it. Both need the extra `docs`.
site_name: mc3_gpu 0.4.0
site_description: An ensemble for classification and regression on tables, on NVIDIA GPUs and CPUs
use_directory_urls: false # so that the site also opens from a folder

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # web fonts would be the site's only network request
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.top
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true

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
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            parameter_headings: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            show_symbol_type_toc: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Fit a model: api.md
      - Predict a number: regression.md
      - Customers and time: customers-and-time.md
      - Avoid leakage: leakage.md
      - Columns and labels: columns.md
      - Decide and check: after-the-fit.md
      - Report and explain: report.md
      - Plots: plots.md
      - Extend and recalibrate: updating.md
      - Save: saving.md
      - Serve: serving.md
      - Use the command line: command-line.md
      - Use pretrained learners: pretrained.md
      - Run on a GPU: gpu.md
      - Run on Kaggle: kaggle.md
      - Scale up: scaling.md
      - Find wrong labels: margin.md
      - Cluster: clustering.md
  - Reference:
      - Public names: reference.md
      - MC3RClassifier: reference-mc3r.md
      - MC3SClassifier: reference-mc3s.md
      - MC3Regressor: reference-regressor.md
      - DistilledClassifier: reference-distilled.md
      - DistilledRegressor: reference-distilled-regressor.md
      - mc3_gpu.plot: reference-plot.md
      - mc3_gpu.margin: reference-margin.md
      - mc3_gpu.cluster: reference-cluster.md
      - mc3_gpu.ops: reference-ops.md
      - Limits: limits.md
  - Method and benchmarks:
      - The method: method.md
      - Accuracy: accuracy.md
      - Speed: speed.md
      - The paper, reproduced: paper-results.md
      - Architecture: architecture.md
      - CUDA kernels: kernels.md
