"""What is stored, and reading it, without Beam."""
