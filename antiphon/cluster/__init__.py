"""Replicas of the whole server on Ray Serve."""
