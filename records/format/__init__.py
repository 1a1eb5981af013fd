"""The files of a version: schema, Example, framing, manifest and index."""
