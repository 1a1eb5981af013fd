"""What goes where, and the work on each piece, as plain functions that need no Beam."""
