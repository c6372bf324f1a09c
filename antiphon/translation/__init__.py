"""Speech into another language: by the speech model itself, or by a chat model from its text."""
