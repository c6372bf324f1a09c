"""Speech recognition, live and of recordings."""
