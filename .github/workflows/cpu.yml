name: CPU

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        session: [lint, tests, cuda-host]
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # torch without gigabytes of CUDA
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run -s ${{ matrix.session }}

  platforms:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: macos-latest, python: "3.13" } # Apple silicon
          - { os: windows-latest, python: "3.12" }
          - { os: windows-11-arm, python: "3.14" }
          - { os: ubuntu-24.04-arm, python: "3.13" }
          - { os: ubuntu-latest, python: "3.15" }
          - { os: ubuntu-latest, python: "3.14t" }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install nox
      - run: python -m nox -s numpy
