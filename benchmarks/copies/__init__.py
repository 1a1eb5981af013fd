"""How well edited copies and wrong labels are found, and at what cost."""
