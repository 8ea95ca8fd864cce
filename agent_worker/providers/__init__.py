"""The models' APIs, a folder each: `request.py` writes messages, `reply.py` reads, `client.py` calls.

What the folders share stands here: `writing.py` for requests, `reading.py` for replies, and `remote.py`
for the call itself.
"""
