"""Messages in and replies out: templates, tool calls, reasoning, stop strings and grammars."""
