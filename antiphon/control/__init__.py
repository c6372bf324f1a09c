"""Pause, sleep, weight updates and adapters, on their way to an engine."""
