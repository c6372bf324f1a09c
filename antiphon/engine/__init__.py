"""One loop that batches every caller's work on every model. See docs/architecture.md."""
