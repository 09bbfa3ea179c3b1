"""Label sheets, and joining them to scans."""
