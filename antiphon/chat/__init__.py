"""Messages to tokens and back: templates, tool calls and the reply backends."""
