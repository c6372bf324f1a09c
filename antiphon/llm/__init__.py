"""The chat model from Python, under the names that vLLM uses."""
