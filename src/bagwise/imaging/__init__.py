"""A scan to instances: windows, slices, tiles, patches and segments, and their cache."""
