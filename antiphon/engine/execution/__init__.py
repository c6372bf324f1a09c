"""Runs a scheduled step: its tensors, the forward pass and the sampler."""
