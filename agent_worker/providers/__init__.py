"""The models' APIs, a folder each: `request.py` writes messages, `reply.py` reads, `client.py` calls."""
