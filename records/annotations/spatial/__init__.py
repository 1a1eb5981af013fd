"""The kinds of label that have a place in the image: boxes, masks and keypoints."""
