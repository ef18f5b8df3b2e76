"""Reading between elements: `sample` and `resize`, as graphs of gathers and folds."""
