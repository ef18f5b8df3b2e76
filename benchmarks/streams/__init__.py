"""Serving jobs whose sizes never repeat. Run `python -m benchmarks streams`.

`catalog` draws the requests, `peers/` spells each job once per library, `player` times them in a peer's own
process, `harness` checks the results and gives the peers their turns, and `report` makes the table.
"""
