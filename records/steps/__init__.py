"""Users' own code, run on each image: what it's given, and how it's known and shipped."""
