"""Image files: discovery, decoding, EXIF, hashing and duplicate detection."""
