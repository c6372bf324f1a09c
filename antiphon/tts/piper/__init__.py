"""Piper as a synthesizer."""
