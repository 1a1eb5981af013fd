"""The difference from the previous version, and the guards that stop a bad run."""
