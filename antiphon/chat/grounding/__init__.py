"""Keeps a local model from inventing arguments, and from claiming what no tool has done."""
