"""Write a survey's records as tables, maps, archives and uploads."""
