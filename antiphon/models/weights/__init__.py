"""Splits, adapts, replaces and checks the weights of a loaded model."""
