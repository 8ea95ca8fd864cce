"""Reads a file from here, ChatGPT or Claude into the records of `layout.py`, and stores those."""
