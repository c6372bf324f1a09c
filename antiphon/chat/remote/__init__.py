"""The client for the chat server at --chat-url."""
