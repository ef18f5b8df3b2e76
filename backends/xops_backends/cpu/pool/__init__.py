"""The CPU's pools: `schedule` chooses the passes over a tile, and `passes` writes them."""
