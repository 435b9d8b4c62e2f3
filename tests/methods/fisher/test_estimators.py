import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

import tepal
from tepal.fisher import DenseDescriptors, DescriptorPCA, FisherVector, PolynomialEmbedding

GRIDS = list(np.random.default_rng(0).normal(size=(4, 6, 6, 5)))
LABELS = ["a", "b", "a", "b"]
TRANSFORMER_CLASSES = [DenseDescriptors, DescriptorPCA, FisherVector, PolynomialEmbedding]


def test_documented_pipeline_classifies_test_photos(leaves):
    page = (Path(__file__).parents[3] / "docs/fisher.md").read_text(encoding="utf-8")
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    paths, new_paths = (sorted(leaves.glob(f"{split}/*/*.jpg")) for split in ("train", "test"))
    labels = [path.parent.name for path in paths]
    namespace = {"paths": paths, "labels": labels, "new_paths": new_paths}
    exec(code, namespace)
    assert np.mean(namespace["predicted"] == [path.parent.name for path in new_paths]) > 0.8


@pytest.mark.parametrize("transformer_class", TRANSFORMER_CLASSES)
def test_transformer_parameters_pass_scikit_learn_checks(transformer_class):
    for check in "no_attributes_set_in_init", "parameters_default_constructible", "set_params":
        run_check = getattr(estimator_checks, f"check_{check}")
        run_check(transformer_class.__name__, transformer_class())


@pytest.mark.parametrize("transformer_class", TRANSFORMER_CLASSES)
def test_transformer_docstring_lists_parameters_and_fitted_attributes(transformer_class):
    transformer = transformer_class().fit(GRIDS, LABELS)
    documented_names = re.findall(r"^ +(\w+): ", transformer_class.__doc__, re.MULTILINE)
    assert set(documented_names) == set(vars(transformer))


@pytest.mark.parametrize("transformer_class", [DescriptorPCA, FisherVector, PolynomialEmbedding])
def test_transformer_survives_clone_and_pickle_and_validates_input(transformer_class):
    transformer, original_grids = (
        transformer_class(3, n_samples=60, random_state=1),
        np.array(GRIDS),
    )
    with pytest.raises(NotFittedError):
        transformer.transform(GRIDS)
    expected = transformer.fit_transform(iter(GRIDS), LABELS)
    assert np.array_equal(expected, clone(transformer).fit(GRIDS, LABELS).transform(GRIDS))
    assert np.array_equal(expected, pickle.loads(pickle.dumps(transformer)).transform(GRIDS))
    assert np.array_equal(GRIDS, original_grids) and not len(transformer.transform([]))
    with pytest.raises(ValueError, match="descriptors of 5 values"):
        transformer.transform([np.ones((6, 6, 4))])
    with pytest.raises(ValueError, match="NaN"):
        transformer.transform([np.full((6, 6, 5), np.nan)])


@pytest.mark.parametrize(
    ("transformer", "photos", "labels", "message"),
    [
        (DenseDescriptors("surf"), [], None, "kind must be"),
        (DenseDescriptors(patches=[10]), [], None, "multiples of 4"),
        (DenseDescriptors(step=0), [], None, "step"),
        (DenseDescriptors(), "leaf.jpg", None, "list of photos"),
        (DenseDescriptors(), np.zeros((40, 50, 3), np.uint8), None, "list of photos"),
        (DenseDescriptors(), ["absent.jpg"], None, "absent.jpg"),
        (DenseDescriptors(size=None), [np.full((9, 9), 200.0)], None, "from 0 to 1"),
        (PolynomialEmbedding(), GRIDS, ["a"] * 4, "two classes"),
        (PolynomialEmbedding(), GRIDS, LABELS[:3], "inconsistent"),
        (PolynomialEmbedding(), np.ones((4, 2, 384)), LABELS, "DescriptorPCA"),
        (FisherVector(2), np.ones((4, 9, 3)), None, "bands=0"),
    ],
)
def test_transformer_error_names_invalid_input(transformer, photos, labels, message):
    with pytest.raises((ValueError, tepal.PhotoError), match=message):
        transformer.fit_transform(photos, labels)
