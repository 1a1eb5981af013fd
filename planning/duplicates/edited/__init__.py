"""Finding edited copies: mirrored, turned, tilted, cropped, padded, recoloured or captioned.

`steps` describes each new image, searches for its likely copies, and confirms each pair.
Everything in this folder needs the extra `audit`.
"""
