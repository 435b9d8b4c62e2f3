"""Download the photos that a table links to, and public datasets."""
