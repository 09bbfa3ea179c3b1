"""What `compare` writes."""
