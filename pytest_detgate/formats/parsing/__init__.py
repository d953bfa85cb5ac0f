"""What the readers share: finding files, parsing text, XML and JSON, and collecting boxes."""
