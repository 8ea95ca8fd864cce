"""Anthropic's Messages API, with its thinking blocks and its prompt cache."""
