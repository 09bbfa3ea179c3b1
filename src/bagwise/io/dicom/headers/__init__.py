"""From the bytes of DICOM headers to plain records of their frames."""
