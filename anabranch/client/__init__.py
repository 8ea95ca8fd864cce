"""The HTTP client used by the `ask`, `notes`, `export` and `import` commands."""
