"""A session's tools, above all those that the server runs itself."""
