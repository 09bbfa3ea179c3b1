"""Encoders: each instance to a feature vector, and sometimes to a score map as well."""
