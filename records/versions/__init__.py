"""Versions in an output folder: finding, publishing, pruning and copying them."""
