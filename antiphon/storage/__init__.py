"""What the server keeps under --data-dir."""
