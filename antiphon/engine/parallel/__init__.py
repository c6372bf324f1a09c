"""Ranks and stages: the engine is rank 0, and other processes repeat what it does."""
