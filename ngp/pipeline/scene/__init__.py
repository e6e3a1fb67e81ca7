"""A trained scene: its pictures, and what it remembers of its photos."""
