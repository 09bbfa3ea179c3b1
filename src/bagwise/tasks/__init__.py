"""The tasks. Each turns a scan into instances, and holds all that is known of its anatomy."""
