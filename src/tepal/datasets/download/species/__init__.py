"""Download photos of a list of species from iNaturalist or GBIF."""
