"""The files of a version: Example, framing, manifest and index."""
