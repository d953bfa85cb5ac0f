"""Images as files name them: ids, lists and folders of pictures."""
