"""Work on more rows than one process should hold: parts in files, and rounds of tasks on them."""
