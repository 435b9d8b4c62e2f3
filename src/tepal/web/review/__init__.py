"""The local page on which a person checks the records of a survey."""
