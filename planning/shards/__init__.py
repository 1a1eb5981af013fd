"""Shards and pieces: arranging rows in shards, cutting those into pieces, and writing each."""
