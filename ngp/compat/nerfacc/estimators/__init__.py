"""Modules that decide where rays are sampled."""
