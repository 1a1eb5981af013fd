"""Finding copies of one image, so that they can share a fold."""
