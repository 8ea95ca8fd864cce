"""Files that are sent with a question: uploaded first (`routes`), or inline (`sent_files`)."""
