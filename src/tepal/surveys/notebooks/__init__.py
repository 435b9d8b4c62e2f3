"""Import the notebooks that the field app exports."""
