"""Random calls through every public function, to find the slow ones. Run `python -m benchmarks.cliffs -h`.

`draw` makes shapes, dtypes and layouts. `ops` and `fused` hold a record for each function, which draws a call
as text. `judge` checks and times one.
"""
