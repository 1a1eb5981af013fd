"""Images whose values are measurements: 16-bit and floating-point files, and DICOM."""
