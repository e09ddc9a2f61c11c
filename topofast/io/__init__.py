"""Every file format, to and from arrays and meshes. Loading a file never runs its code."""
