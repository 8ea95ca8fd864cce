"""Files to text, and text to chunks. All of it runs in child processes."""
