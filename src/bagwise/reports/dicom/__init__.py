"""Results as DICOM objects in their source study."""
