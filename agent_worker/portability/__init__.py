"""Exports and imports. `runner.py` holds a job's lease in the worker, and `child.py` does the job's work."""
