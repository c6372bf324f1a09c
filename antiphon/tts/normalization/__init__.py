"""Text normalization: written forms become the words that people say for them."""
