"""Times every route and every command on a small account and on one that is 100 times as large."""
