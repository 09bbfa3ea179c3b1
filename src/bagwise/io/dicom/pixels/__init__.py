"""From the bytes of DICOM frames to their stored values."""
