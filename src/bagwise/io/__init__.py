"""Files to scans, label sheets and feature bags."""
