"""Fitting a field to photos, one step at a time."""
