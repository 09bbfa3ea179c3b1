"""Intracranial hemorrhage in plain head CT."""
