"""Formulas in plain torch, for any floating dtype and device, that all layers share."""
