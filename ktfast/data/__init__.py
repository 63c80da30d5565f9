"""From files and DataFrames to logs of answers. Nothing here imports PyTorch."""
