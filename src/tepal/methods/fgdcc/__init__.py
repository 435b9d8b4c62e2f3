"""The `fgdcc` method: a backbone, an autoencoder, clusters and classifiers trained jointly.

It is named after the paper that it implements, FGDCC (Dourado Filho and Calumby).
"""
