"""The stored baseline: the released model's detections, in a file that is meant for git."""
