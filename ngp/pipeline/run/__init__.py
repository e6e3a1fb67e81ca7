"""The run folder: checkpoint, training state, results and curves."""
