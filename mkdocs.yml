site_name: countbayes
site_description: Bayesian inference on counts
# Pages then open straight from the disk.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/theme/hooks.py]
extra_css: [theme/manual.css]

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the internet
  navigation_depth: 3

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/theme/methods.py]
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            line_length: 90
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - About: index.md
      - Tutorial: tutorial.md
      - choosing.md
      - coming-from.md
  - Guides:
      - guides/claims.md
      - guides/ab-test.md
      - guides/repeated-measures.md
      - guides/interrupted-series.md
      - guides/disease-rates.md
      - guides/road-safety.md
      - guides/safety-signals.md
      - guides/single-cell.md
      - guides/scripts.md
  - Topics:
      - regression.md
      - answers.md
      - errors.md
      - groups.md
      - terms.md
      - wide-and-later.md
      - shrinkage.md
      - large-data.md
      - command-line.md
      - plots.md
      - report.md
      - saving.md
  - Reference:
      - Overview: reference.md
      - reference/regression.md
      - reference/regression-results.md
      - reference/shrinkage.md
      - reference/shrinkage-results.md
      - reference/solvers.md
      - reference/files.md
      - reference/plots.md
      - reference/simulate.md
      - limits.md
  - Evidence:
      - mathematics.md
      - accuracy.md
      - benchmarks.md
