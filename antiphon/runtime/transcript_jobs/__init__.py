"""Transcriptions that outlive a connection. A plain "job" elsewhere is the engine's."""
