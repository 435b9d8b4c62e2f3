import pytest

from tepal.surveys.records import Species
from tepal.web.review.search import TaxonSearch


@pytest.mark.parametrize(
    ("query", "expected"),
    [("Carex sp.", ["Carex", "Carex spicata"]), ("Carex sp", ["Carex spicata", "Carex"])],
)
def test_genus_with_sp_precedes_an_epithet_with_that_prefix(query, expected):
    search = TaxonSearch([Species("Carex spicata", "Carex", "Cyperaceae")])
    assert [suggestion.taxon.name for suggestion in search.suggest_taxa(query, [])] == expected
