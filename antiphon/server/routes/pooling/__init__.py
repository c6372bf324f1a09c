"""Embeddings, classes, scores and ranks."""
