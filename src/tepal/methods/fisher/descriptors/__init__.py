"""Dense local descriptors, their PCA and their foreground weights."""
