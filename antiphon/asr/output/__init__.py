"""Writes a transcript as JSON, paragraphs, RTTM or subtitles."""
