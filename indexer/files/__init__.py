"""Turns files into text, and text into chunks. All of it runs in child processes.

The entry point is `readers.read_file`, which imports each file type's module on first use.
"""
