"""Scans kept as one picture per slice, or as one TIFF file of many pages."""
