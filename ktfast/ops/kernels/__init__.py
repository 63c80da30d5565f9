"""The machinery that calls the compiled kernels, and registers them with PyTorch."""
