"""torch tensors: kernels, autograd, torch.compile and the tracers."""
