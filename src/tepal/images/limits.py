"""The supported input sizes. The command line imports this module without NumPy or Pillow."""

IMAGE_SIZES = range(32, 1025)  # side lengths in pixels
