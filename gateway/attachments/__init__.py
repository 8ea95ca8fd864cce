"""Files that are sent with a question. A protocol that has their bytes in its request uses `inline`."""
