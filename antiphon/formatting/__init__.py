"""Rewrites recognised words for readers: figures, replacements, redaction and fillers."""
