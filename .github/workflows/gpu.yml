name: GPU

# No pull request starts this: only code that someone with write access has pushed or chosen.
on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nox:
    # With no such runner the job would wait for a day. A repository that has one sets this variable.
    if: vars.HAS_GPU_RUNNER == 'true'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    strategy:
      fail-fast: false
      max-parallel: 1
      matrix:
        session: [cupy, torch-cuda]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: nvidia-smi
      # A session names its row, so a GPU that cannot be used fails the run instead of skipping.
      - run: .ci/run -s ${{ matrix.session }}
