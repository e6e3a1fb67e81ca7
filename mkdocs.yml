site_name: fused-ngp
use_directory_urls: false  # so that the site also opens from disk
hooks: [scripts/manual/hooks.py]
watch: [README.md, CHANGELOG.md]

theme:
  name: material
  font: false  # no requests to other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette: {primary: blue grey, accent: deep orange}

# Paths are from the repository's root.
nav:
  - Home: README.md
  - Start:
      - docs/installing.md
      - docs/tutorial-mesh.md
      - docs/tutorial-field.md
  - Scenes:
      - docs/capture.md
      - docs/report.md
      - docs/poses.md
      - docs/viewer.md
      - docs/web-page.md
      - docs/subject.md
      - docs/export.md
      - docs/splats.md
      - docs/hardware.md
  - Programming:
      - docs/python-api.md
      - docs/modules.md
      - docs/meshes.md
      - docs/solver.md
      - docs/graphs-and-batches.md
      - docs/porting.md
  - Look-up:
      - docs/command-line.md
      - docs/conventions.md
      - docs/datasets.md
      - docs/file-formats.md
      - docs/performance.md
      - CHANGELOG.md
  - API reference: []  # The hooks add a page for each package.
  - Developing:
      - docs/architecture.md
      - docs/contributing.md
      - assets/README.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            extensions: [scripts/manual/hooks.py]
            line_length: 76
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
