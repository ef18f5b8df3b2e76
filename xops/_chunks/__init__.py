"""A graph in pieces, for arrays that are stored in chunks."""
