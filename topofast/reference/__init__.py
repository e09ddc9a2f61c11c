"""Each op in plain PyTorch: its specification, its oracle in float64, and its baseline."""
