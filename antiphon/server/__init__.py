"""The Starlette application, who may use it, and how it listens and stops."""
