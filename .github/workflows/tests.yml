name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.10", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      OMP_NUM_THREADS: "1"
      OPENBLAS_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: pyvista/setup-headless-display-action@v3
      - name: Install gmsh's system libraries and the CPU build of torch
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -q
          sudo apt-get install -qy libglu1-mesa libxcursor1 libxft2 libxinerama1
          pip install "$(grep '^torch' .ci/requirements.txt)" --index-url https://download.pytorch.org/whl/cpu
      - run: pip install -r .ci/requirements.txt -e ".[all]"
      - run: supermesh demo
      # With CI set, a test fails instead of skipping if ParaView or a solver is missing.
      - run: env -u CI python -m pytest -n 2 --dist worksteal
        shell: bash

  minimum-versions:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: pyvista/setup-headless-display-action@v3
      - run: pipx install uv
      - run: env -u CI .ci/floors
