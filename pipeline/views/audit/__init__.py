"""`foldpack audit`: what would make a validation score lie, found without converting anything.

The images are read once, and each module here then makes one check on the table of results.
"""
