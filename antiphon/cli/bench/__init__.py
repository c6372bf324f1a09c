"""A load generator that speaks only the public protocols, so it measures any such server."""
