"""Myeloma in CT of the thighs."""
