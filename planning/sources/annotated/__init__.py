"""The sources of boxes, masks and keypoints. `source` has what they all share."""
