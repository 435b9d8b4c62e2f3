"""The baseline: timm's DINOv2-S in float32, with scikit-learn's logistic regression.

python benchmarks/baseline.py train TABLE MODEL.npz
python benchmarks/baseline.py identify MODEL.npz PHOTO_OR_DIRECTORY
"""

import csv
import sys
from itertools import batched
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

NETWORK_NAME = "vit_small_patch14_dinov2.lvd142m"
BATCH_SIZE = 8


def load_network(name=NETWORK_NAME, size=224):
    return timm.create_model(name, pretrained=True, num_classes=0, img_size=size).eval()


def create_transform(network):
    input_size = 3, *network.patch_embed.img_size
    config = timm.data.resolve_model_data_config(network) | {"input_size": input_size}
    return timm.data.create_transform(**config)


@torch.inference_mode()
def embed_batch(network, transform, files):
    """Return the unit-length class token of each of `files`."""
    images = [transform(Image.open(file).convert("RGB")) for file in files]
    return torch.nn.functional.normalize(network(torch.stack(images))).numpy()


def embed_files(network, paths):
    transform, batches = create_transform(network), batched(paths, BATCH_SIZE)
    return np.concatenate([embed_batch(network, transform, batch) for batch in batches])


def create_classifier():
    from sklearn.linear_model import LogisticRegression  # identification does not import it

    return LogisticRegression(alpha=0.01, class_weight="balanced", max_iter=1000)


def predict_species(head, vectors):
    return head["species"][(vectors @ head["weights"].T + head["bias"]).argmax(axis=1)]


def train_model(table_path, model_path):
    with open(table_path, encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    vectors = embed_files(load_network(), [Path(table_path).parent / row["path"] for row in rows])
    head = create_classifier().fit(vectors, [row["species"] for row in rows])
    np.savez(model_path, weights=head.coef_, bias=head.intercept_, species=head.classes_)


def identify_photos(model_path, source):
    head, paths = np.load(model_path), sorted(Path(source).glob("*")) or [Path(source)]
    if paths[0].suffix == ".heic":
        from pillow_heif import register_heif_opener

        register_heif_opener()
    print(predict_species(head, embed_files(load_network(), paths)))


if __name__ == "__main__":
    {"train": train_model, "identify": identify_photos}[sys.argv[1]](*sys.argv[2:])
