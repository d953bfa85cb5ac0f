"""Puts the frames of each video in order."""

NO_VIDEOS = (
    "the set has no videos. Use a format that has them, or give a table `video` and `frame` "
    "columns, or name each image's video with `sequence`."
)
