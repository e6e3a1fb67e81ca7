"""Decoding and encoding images, with their colour spaces and tags."""
