"""Linear classifiers of Fisher vectors, fitted by ridge regression."""
