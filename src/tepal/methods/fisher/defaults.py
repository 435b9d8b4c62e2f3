"""The defaults that `FisherConfig` and the scikit-learn transformers share."""

SIZE = 256
PATCH_SIZES = (24,)
STRIDE = 6
MIN_CONTRAST = 0.005
DESCRIPTOR_WIDTH = 64  # after PCA, and after the embedding
NEIGHBOUR_OFFSET = 18  # in pixels
SAMPLE_COUNT = 100_000
RIDGE = 3.0  # of the embedding's canonical correlation analysis
LINEAR_GAIN = 5.0  # the scale of the first-order polynomial terms
PHOTO_COVARIANCE_WEIGHT = 10.0  # of the within-class covariance of the photos' means
WHITENING = 0.5
CLIP_LIMIT = 2.0  # in standard deviations
REFINE_EPOCHS = 10
GAUSSIAN_COUNT = 64
TEMPERATURE = 2.5  # of the Gaussians' posteriors
EQUALIZATION = 0.5  # each Gaussian's block is divided by its norm to this power
BAND_COUNT = 3  # horizontal regions of a photo
