"""The demo scene: its geometry (`island`), materials (`materials`) and renderer (`studio`)."""
