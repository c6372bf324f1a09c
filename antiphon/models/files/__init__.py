"""Finds, downloads, reads and caches models' files."""
