"""The Responses API, without its stored state: a request becomes a chat, and its one choice becomes items."""
