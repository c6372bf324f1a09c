"""Written forms as people read them aloud."""
