"""Holds the version apart from the package's own module, which imports from every layer."""

__version__ = "0.1.0"
