"""Runs native code that a caller's bytes can crash, hang or bloat in processes that can be lost."""
