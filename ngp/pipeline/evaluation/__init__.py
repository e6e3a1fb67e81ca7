"""Scoring a scene on held-out views."""
