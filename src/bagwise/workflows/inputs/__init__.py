"""What the commands read: data, label sheets and settings."""
