"""Dask arrays: a call becomes lazy tasks, each of which runs a part of its graph."""
