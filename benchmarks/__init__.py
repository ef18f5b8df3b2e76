"""xops beside its peers and the copy limit. Run `python -m benchmarks --help`.

`catalog` declares the workloads, `peers/` spells each op once per library, `harness` checks and times them in
one `worker` process per peer, and `report` shows the ratios. `streams/`, `jobs/` and `models/` time whole
jobs, and `page/` makes the figures of the manual from all of them.
"""

import ml_dtypes  # noqa: F401  (lets NumPy find bfloat16 and the 8-bit floats by name)
