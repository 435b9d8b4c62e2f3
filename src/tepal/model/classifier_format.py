"""Convert a model's classifiers to and from manifest entries and tensors.

A domain is a kind of photo, by its background (sheet or natural) or its organ, such as flower.
"""

from collections.abc import Callable

from tepal.heads.base import Head
from tepal.heads.classifier import AccuracyEstimate, Classifier, DomainClassifiers
from tepal.model.manifest import ClassifierEntry, DomainsEntry, EstimateEntry, TemperatureEntry
from tepal.utils.stored_files import Tensors


def serialize_classifier(classifier: Classifier) -> ClassifierEntry:
    """Return the entry of `classifier`. Its tensors are those of its head."""
    entry = ClassifierEntry(TemperatureEntry(float(classifier.temperature)), None)
    if estimate := classifier.estimate:
        entry.estimate = EstimateEntry(
            estimate.photos, estimate.species, estimate.top1, estimate.macro_top1
        )
    return entry


def deserialize_classifier(entry: ClassifierEntry, head: Head) -> Classifier:
    """Return the classifier that `entry` describes, with `head`."""
    estimate = None
    if stored := entry.estimate:
        estimate = AccuracyEstimate(
            stored.photo_count, stored.species_count, stored.top1, stored.macro_top1
        )
    return Classifier(head, entry.temperature_scaling.temperature, estimate)


def serialize_domains(domains: DomainClassifiers) -> tuple[DomainsEntry | None, Tensors]:
    """Return the entry of `domains`, and their tensors with the prefix `DOMAIN.`."""
    entries, tensors = {}, {}
    for domain, (classifier, species_indices) in domains.classifiers.items():
        entries[domain] = serialize_classifier(classifier)
        for name, tensor in (classifier.head.to_tensors() | {"species": species_indices}).items():
            tensors[f"{domain}.{name}"] = tensor
    return DomainsEntry(domains.routing, entries) if entries else None, tensors


def deserialize_domains(
    entry: DomainsEntry | None, tensors: Tensors, load_head: Callable[[Tensors], Head]
) -> DomainClassifiers:
    """Invert `serialize_domains`. `load_head` gets each domain's tensors without the prefix."""
    if entry is None:
        return DomainClassifiers()
    classifiers = {}
    for domain, classifier_entry in entry.classifiers.items():
        prefix = f"{domain}."
        domain_tensors = {
            name.removeprefix(prefix): tensor
            for name, tensor in tensors.items()
            if name.startswith(prefix)
        }
        classifier = deserialize_classifier(classifier_entry, load_head(domain_tensors))
        classifiers[domain] = classifier, domain_tensors["species"]
    return DomainClassifiers(entry.routing, classifiers)
