"""Scientific names: parsing, matching, and each species' genus and family."""
