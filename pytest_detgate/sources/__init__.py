"""From files or a model to truths and detections on one validation set."""
