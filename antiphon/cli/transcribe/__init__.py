"""`antiphon transcribe`: recordings to files of text."""
