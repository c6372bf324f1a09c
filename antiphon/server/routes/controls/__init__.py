"""Routes that change a running server."""
