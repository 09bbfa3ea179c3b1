"""Histopathology images as scans."""
