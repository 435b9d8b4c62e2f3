"""Readers that convert directories, tables and archives to lists of `PhotoRecord`."""
