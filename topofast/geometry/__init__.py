"""Meshes, their connectivity, cameras, and the algorithms that need nothing else."""
