"""OpenAI's Whisper as a recognizer."""
