"""From what each source says to one set of images and classes, in one unit."""
