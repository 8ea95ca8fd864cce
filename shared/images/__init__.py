"""Validates images and scales them down for models."""
