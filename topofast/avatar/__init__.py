"""Avatars: unposing, texture, animation and export."""
