"""Works off `note_tasks`: read a file, cut it into chunks, store their points, drop old ones."""
