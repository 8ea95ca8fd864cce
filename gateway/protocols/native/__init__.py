"""Anabranch's own protocol, under `/v1`. Its streams can be resumed, and can take text back with `reset`."""
