"""Files as such: atomic writes, who may replace what, text, JSON and limits."""
