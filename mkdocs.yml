site_name: desenat-aug
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
exclude_docs: |
  *.py
  __pycache__/
hooks:
  - docs/reference.py
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., kernels, integrations]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: { warnings: false }
            extensions: ["docs/reference.py:FenceExamples"]
nav:
  - index.md
  - data.md
  - training.md
  - evaluation.md
  - parts.md
  - loop.md
  - scenes.md
  - models.md
  - deployment.md
  - method.md
  - results.md
  - api.md
  - formats.md
  - development.md
