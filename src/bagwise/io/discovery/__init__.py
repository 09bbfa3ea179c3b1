"""Finding the scans in a tree of files, and naming them."""
