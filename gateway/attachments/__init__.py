"""Files that are sent with a question. A protocol whose request has their bytes uses `sent_files`."""
