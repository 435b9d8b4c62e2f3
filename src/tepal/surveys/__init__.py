"""Surveys: field photos, grouped into records that a person reviews and exports."""
