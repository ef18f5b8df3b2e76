"""Counts that let tests prove that a kernel ran, or that none was compiled."""

launches = 0
compilations = 0
