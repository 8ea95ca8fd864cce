"""A team's own tools and hooks: how they are defined, loaded and run."""
