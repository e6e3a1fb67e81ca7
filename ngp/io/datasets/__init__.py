"""Posed photos, in the layouts that other programs write."""
