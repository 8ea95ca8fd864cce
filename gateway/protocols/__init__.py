"""The ways in. Each is a folder: `request.py` makes a spec and a target, `frames.py` encodes the events."""
