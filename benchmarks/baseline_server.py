"""Serve the baseline with FastAPI on a free loopback port, and print its URL.

python benchmarks/baseline_server.py MODEL.npz
"""

import socket
import sys

import baseline
import numpy as np
import uvicorn
from fastapi import FastAPI, UploadFile

app, network, head = FastAPI(), baseline.load_network(), dict(np.load(sys.argv[1]))
transform = baseline.create_transform(network)


@app.post("/v2/identify/all")
def identify_photo(images: UploadFile):
    vectors = baseline.embed_batch(network, transform, [images.file])
    return {"bestMatch": str(baseline.predict_species(head, vectors)[0])}


listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
