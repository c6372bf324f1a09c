"""Recognition of a stream while it is spoken. See docs/architecture.md."""
