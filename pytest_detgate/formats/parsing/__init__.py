"""The readers share this code, which finds files, parses text, XML and JSON, and collects boxes."""
