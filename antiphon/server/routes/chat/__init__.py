"""Chat, completions and tokens."""
