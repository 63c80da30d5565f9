"""Decides which CUDA kernels to build. It runs during installation, and is not installed."""
