"""Pooling, and the reductions that `gather_reduce` shares with it."""
