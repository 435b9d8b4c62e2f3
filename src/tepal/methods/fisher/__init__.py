"""The `fisher` method: polynomial embedding and Fisher vectors (Nakayama, ImageCLEF 2013).

A photo passes through `descriptors`, `embedding`, `encoding` and `classification` in that order.
`codebooks` fits, combines and stores the first three stages.
"""
