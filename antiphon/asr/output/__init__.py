"""Writes a transcript as JSON, lines, RTTM or subtitles."""
