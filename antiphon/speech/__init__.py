"""Speech to words and words to speech, on the engine."""
