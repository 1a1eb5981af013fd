"""From a user's own dicts to Examples, for `foldpack.write`."""
