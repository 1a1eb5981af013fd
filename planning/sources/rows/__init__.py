"""From a table of text cells to rows with labels, whichever source the table came from."""
