# .ci/site copies the pages to docs_dir, so that links between them work as in the repository.
site_name: SuperMesh
docs_dir: build/site-source
site_dir: build/site
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  highlightjs: false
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
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Overview: README.md
  - Getting started:
      - docs/install.md
      - Tutorial: docs/tutorial.md
      - OpenFOAM: docs/how-to-openfoam.md
      - CalculiX: docs/how-to-calculix.md
      - FEniCSx: docs/how-to-fenicsx.md
      - Exodus: docs/how-to-exodus.md
  - Prediction:
      - docs/predicting.md
      - docs/general.md
      - docs/interpolation.md
      - docs/trust.md
      - docs/paraview.md
      - docs/viewer.md
  - Studies:
      - docs/studies.md
      - docs/parameters.md
      - docs/training.md
      - docs/gpu.md
      - docs/evaluation.md
      - docs/table.md
  - Files:
      - docs/input.md
      - docs/solvers.md
      - docs/meshes.md
      - docs/output-files.md
      - docs/write-back.md
      - docs/model-file.md
  - Reference:
      - docs/api.md
      - trained_models/README.md
      - docs/datasets.md
      - docs/accuracy.md
      - docs/speed.md
      - docs/method.md
      - docs/development.md
      - CHANGELOG.md
