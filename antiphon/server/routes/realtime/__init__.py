"""The realtime socket and its client secrets."""
