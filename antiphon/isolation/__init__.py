"""Isolates in forks the native code that a caller's bytes can crash, hang or bloat."""
