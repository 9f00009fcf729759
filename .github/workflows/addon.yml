name: Add-on

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Blender ${{ matrix.blender }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        blender: ["4.5", "5.3"]
        include: # each bpy wheel is built for one version of Python
          - { blender: "4.5", python: "3.11" }
          - { blender: "5.3", python: "3.13" }
    defaults:
      run:
        shell: bash
    env:
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - name: Install the system libraries of bpy, and software OpenGL
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends libgl1 libice6 libsm6 libx11-6 libxext6 libxfixes3 libxi6 \
            libxkbcommon0 libxrender1 libxxf86vm1 libegl1 libegl-mesa0 libgl1-mesa-dri
      - name: Install bpy
        run: python -m pip install "bpy==${{ matrix.blender }}.*"
      - name: Install the CPU build of torch that the add-on selects
        shell: python
        run: |
          import subprocess, sys
          sys.path.insert(0, "renderflow/blender_addon")
          from torch_builds import TorchTarget, parse_version
          arguments = TorchTarget(sys.platform, parse_version("${{ matrix.blender }}")).build_pip_arguments()
          subprocess.run([sys.executable, "-m", "pip", "install", *arguments], check=True)
      - name: Install RenderFlow
        run: python -m pip install "bpy==${{ matrix.blender }}.*" --editable ".[blender,photo,test]"
      - name: Test the add-on
        run: >-
          python -m pytest --numprocesses 2 tests/blender_addon tests/capture tests/test_errors.py tests/test_files.py
          tests/cli/test_resume.py --ignore tests/blender_addon/viewport --ignore tests/capture/viewport
      - name: Test the viewport
        if: runner.os == 'Linux' # these tests draw with Mesa
        run: python -m pytest --numprocesses 2 tests/blender_addon/viewport tests/capture/viewport
