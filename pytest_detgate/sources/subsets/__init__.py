"""The slices and sequences of a validation set."""
