"""Models that read a text and answer with numbers: embeddings, relevance and classes."""
