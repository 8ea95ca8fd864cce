"""`POST /api/chat`, for the plain useChat hooks that front ends write themselves."""
