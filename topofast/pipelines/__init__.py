"""A photo in, a clothed mesh out."""
