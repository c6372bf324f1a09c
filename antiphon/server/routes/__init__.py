"""A folder for each family of routes."""
