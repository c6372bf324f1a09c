"""Inverse text normalization for English. What can be read in two ways stays as it was said."""
