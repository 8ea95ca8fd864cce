"""Imports an export file of Anabranch, ChatGPT or Claude, by way of the records in `layout.py`."""
