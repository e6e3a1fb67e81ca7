"""What builds the manual: its site, its API reference and its pictures."""
