"""Shows a caller's account, and erases or moves all that a user or an organisation has."""
