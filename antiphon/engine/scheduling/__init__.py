"""Decides which requests run in each step. Nothing here holds a tensor."""
