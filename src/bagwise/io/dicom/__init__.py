"""DICOM files to scans: headers, the choice of a series, and pixels."""
