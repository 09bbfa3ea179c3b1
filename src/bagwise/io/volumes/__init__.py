"""Formats that hold a scan as one regular volume: NIfTI, Analyze, NRRD and MetaImage."""
