import hashlib

import numpy as np
import pytest
from helpers import run_command, write_table

import tepal


def test_embed_writes_vectors_in_table_order_and_skips_bad_file(
    model, model_directory, leaves, tmp_path, caplog
):
    paths = sorted(leaves.glob("test/*/*"))[:5]
    (bad_path := tmp_path / "bad.jpg").write_text("not a photo")
    rows = [(path, f"plant {i % 2}") for i, path in enumerate([*paths[:2], bad_path, *paths[2:]])]
    table = write_table(tmp_path / "photos.csv", "path observation", rows)
    for _ in range(2):  # it replaces its own output
        run_command("embed", model_directory, table, "-o", tmp_path / "vectors.npz")
    with np.load(tmp_path / "vectors.npz") as arrays:  # without pickles
        assert arrays["paths"].tolist() == list(map(str, paths))
        assert arrays["ids"][3] == hashlib.sha256(paths[3].read_bytes()).hexdigest()[:32]
        np.testing.assert_array_equal(arrays["vectors"], model.embed(paths), strict=True)
    assert f"Skipped {bad_path}" in caplog.text


def test_embed_keeps_unrelated_file_and_writes_nothing_without_photos(model, leaves, tmp_path):
    np.savez(path := tmp_path / "data.npz", vectors=np.ones(3))
    with pytest.raises(tepal.TepalError, match="not a Tepal embedding file"):
        tepal.embed(model, leaves / "test", path)
    with pytest.raises(tepal.TepalError, match="no readable photo"):
        tepal.embed(model, tmp_path / "missing.jpg", tmp_path / "vectors.npz")
    assert list(tmp_path.iterdir()) == [path] and np.load(path)["vectors"].shape == (3,)
