# The wheels are built on one machine, and then installed and tested on the real systems.
name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make wheels
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  test:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, wheel: manylinux_2_28_x86_64 }
          - { os: windows-2025, wheel: win_amd64 }
          - { os: macos-15, wheel: macosx_11_0_arm64 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Use the wheel
        run: |
          python -m pip install dist/*-${{ matrix.wheel }}.whl
          python scripts/check_install.py
          ngp demo
      - name: Install from the checkout
        run: python -m pip install --editable ".[dev]"
      - run: python -m pytest
