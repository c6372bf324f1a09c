"""Language codes, scripts, and the tracker that decides which language is spoken."""
