"""What a call means: dtypes, graphs, elements, reducers, formats and programs. No arrays."""
