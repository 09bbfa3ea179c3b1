"""HTML pages, figures and DICOM objects."""
