"""Dense descriptors, polynomial embedding and Fisher vectors (Nakayama, ImageCLEF 2013).

The estimators are imported on first use, so that identifying does without scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tepal.utils.extras import require_extra

__all__ = ["DenseDescriptors", "DescriptorPCA", "FisherVector", "PolynomialEmbedding"]

if TYPE_CHECKING:
    from tepal.methods.fisher.estimators import (
        DenseDescriptors,
        DescriptorPCA,
        FisherVector,
        PolynomialEmbedding,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'tepal.fisher' has no attribute {name!r}")
        require_extra("fisher", f"tepal.fisher.{name}")
        return getattr(import_module("tepal.methods.fisher.estimators"), name)
