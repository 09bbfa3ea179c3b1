"""DICOM over the network: receiving objects, and sending them. It needs the `dicom` extra."""
