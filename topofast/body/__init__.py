"""Body models in SMPL-X's layout, and their skinning."""
