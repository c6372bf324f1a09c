"""Structured output: the token masks that grammars allow."""
