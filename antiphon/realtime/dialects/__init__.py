"""The protocols that a session can speak."""
