"""The pages. Each reads its whole state from its URL, so any view can be shared."""
