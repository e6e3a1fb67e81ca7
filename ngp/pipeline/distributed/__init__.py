"""Sharing a job between processes."""
