"""Share links, which show other people a snapshot of a chat."""
