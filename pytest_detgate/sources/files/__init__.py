"""Finding files, reading them as text, and telling what is wrong with them."""
