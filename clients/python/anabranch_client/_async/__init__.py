"""One half of the client. `_async` is written by hand, but for `routes.py`, and `_sync` is made from it."""
