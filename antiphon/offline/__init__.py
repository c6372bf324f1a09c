"""The models from Python, without a server."""
