"""Tool calls for small models whose templates have no tags for them."""
