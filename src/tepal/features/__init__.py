"""Feature vectors of photos: the `Encoder` base class, its cache and the `TrainingSet`."""
