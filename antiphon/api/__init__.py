"""HTTP and SSE: one module for each family of routes, with its schemas."""
