"""The loaded models, admission and metrics."""
