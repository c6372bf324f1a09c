"""vLLM's token-level routes, for routers that render and generate on separate servers."""
