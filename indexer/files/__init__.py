"""Turns files into text, and text into chunks. All of it runs in child processes.

`readers.read_file` is the way in. It imports the module for a type of file when it first meets one.
"""
