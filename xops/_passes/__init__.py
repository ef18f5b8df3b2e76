"""What is made of a graph: its evaluation by a library, kernels' programs, gradients and chunks."""
