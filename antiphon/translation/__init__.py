"""Translates speech, with the speech model itself or with a chat model from the transcript."""
