"""The terminal's side of the HTTP API, behind `ask` and `notes`."""
