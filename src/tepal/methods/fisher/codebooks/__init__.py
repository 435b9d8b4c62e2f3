"""The encoder. Each part (a descriptor kind and a projection: "sift:2") has a Fisher vector."""
