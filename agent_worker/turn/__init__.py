"""How a worker claims a turn, runs it, stores its steps and publishes its events."""
