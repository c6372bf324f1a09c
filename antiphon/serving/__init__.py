"""What keeps a server fit to leave running: admission, metrics, logs, TLS and an orderly end."""
