"""Redis: jobs, live events and their replay. Everything in it may be lost at any time."""
