"""The `frozen` method: a closed-form head on an unchanged pretrained backbone."""
