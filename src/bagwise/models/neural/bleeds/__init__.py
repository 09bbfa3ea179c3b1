"""`bleed-net`: its networks, how they start and learn, and the outlines that they draw."""
