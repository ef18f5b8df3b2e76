"""What gradients need beyond a library's own differentiation of the portable route."""
