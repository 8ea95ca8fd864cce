"""The agents that an organisation makes through the API, and the choice of a version for a turn."""
