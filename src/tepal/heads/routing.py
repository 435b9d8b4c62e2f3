"""Fit the general classifier and, with routing, one for each domain, for any method.

A domain is a photo type: an organ, or a background (sheet or natural). `routing` selects which.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tepal.datasets.domains import DOMAINS, Routing, get_domain
from tepal.features.training_set import TrainingSet
from tepal.heads.classifier import DomainClassifiers
from tepal.heads.fit_result import FitResult
from tepal.utils.arrays import IndexArray
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list


def fit_domain_classifiers(
    training_set: TrainingSet,
    routing: Routing,
    fit_domain: Callable[[str | None, IndexArray, IndexArray], FitResult],
) -> FitResult:
    """Call `fit_domain(domain, photo_indices, labels)` for all photos (None) and for each domain.

    The labels of a domain are renumbered consecutively from 0.
    """
    general_result = fit_domain(None, np.arange(len(training_set.labels)), training_set.labels)
    if routing == "none":
        return general_result
    organs = training_set.organs
    if unrecognized := {organ for organ in organs if organ and not get_domain(organ, "background")}:
        organ_list = format_list(sorted(unrecognized), max_count=10)
        logger.warning("These organs are not among %s: %s.", ", ".join(DOMAINS), organ_list)
    photo_domains = np.array([get_domain(organ, routing) or "" for organ in organs])
    classifiers = {}
    for domain in DOMAINS:
        indices = np.flatnonzero(photo_domains == domain)
        species, labels = np.unique(training_set.labels[indices], return_inverse=True)
        if len(species) > 1:
            count_text = format_count(len(indices), "photo")
            logger.info("Domain %s: %s of %d species.", domain, count_text, len(species))
            result = fit_domain(domain, indices, labels)
            result.warn_if_uncalibrated(f"Domain {domain}: the")
            classifiers[domain] = result.classifier, species
    if not classifiers:
        logger.warning("No domain has two species, so nothing is routed. Give an organ column.")
    return replace(general_result, domains=DomainClassifiers(routing, classifiers))
