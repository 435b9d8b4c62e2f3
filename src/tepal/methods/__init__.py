"""The training methods. Other packages reach them only through `registry` and `base`."""
