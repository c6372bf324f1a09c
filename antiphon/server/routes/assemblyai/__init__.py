"""AssemblyAI's routes for transcripts of recordings."""
