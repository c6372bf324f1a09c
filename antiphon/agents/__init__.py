"""Agents that the server holds: their files, their MCP servers and their records."""
