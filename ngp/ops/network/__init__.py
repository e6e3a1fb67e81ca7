"""Encodings and the MLP."""
