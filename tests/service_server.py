"""A loopback server with the parts of iNaturalist's and GBIF's APIs that `fetch` uses.

It follows the services' documentation and source code, and imports nothing from Tepal.
"""

import difflib
import gzip
import json
import math
import random
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KINGDOM_IDS = {"Plantae": 47126, "Animalia": 1}
CATALOGUE_KEY = "7ddf754f-d193-4cc9-b351-99906754a03b"
RESEARCH_GRADE_DATASET_KEY = "50c9509d-22c7-4a22-a47d-8c48425ef4a7"
ISO_639_2_CODES = {"en": "eng", "de": "deu"}
RANK_ABBREVIATIONS = ("subsp.", "var.", "f.")


@dataclass(eq=False)
class ServedTaxon:
    id: int
    name: str  # with no rank abbreviation
    rank: str
    ancestors: list
    common_names: dict = field(default_factory=dict)  # by language
    synonyms: list = field(default_factory=list)
    successors: list | None = None  # of an inactive taxon

    @property
    def lineage(self):
        return [*self.ancestors, self]


@dataclass
class ServedObservation:
    id: int
    taxon: ServedTaxon
    photos: list  # of (photo ID, licence code)
    observer: str
    month: int
    coordinates: tuple
    is_obscured: bool
    quality_grade: str


def compute_distance_km(first, second):
    (lat1, lon1), (lat2, lon2) = (map(math.radians, point) for point in (first, second))
    haversine = math.sin((lat2 - lat1) / 2) ** 2
    haversine += math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * math.asin(math.sqrt(haversine))


class ServiceServer(ThreadingHTTPServer):
    """`intercept(path, query)` may return a (status, headers, body) in place of the response."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.taxa, self.observations, self.photos, self.requests = [], [], [], []
        self.intercept = lambda path, query: None
        self.max_page_size = 300
        self._rng = random.Random(0)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a killed client
            super().handle_error(request, client_address)

    def add_taxon(self, name, rank="species", *, family="Poaceae", kingdom="Plantae", **fields):
        ancestors = [ServedTaxon(KINGDOM_IDS[kingdom], kingdom, "kingdom", [])]
        ancestors.append(ServedTaxon(900_000, family, "family", []))
        ancestors.append(ServedTaxon(900_001, name.split()[0], "genus", []))
        if parent := fields.pop("parent", None):
            ancestors = parent.lineage
        self.taxa.append(ServedTaxon(100 + len(self.taxa), name, rank, ancestors, **fields))
        return self.taxa[-1]

    def add_observation(
        self,
        taxon,
        content,
        *,
        licences=("cc-by",),
        observer=None,
        month=6,
        coordinates=(43.07, -89.4),
        is_obscured=False,
        quality_grade="research",
    ):
        """Add an observation with a photo of the bytes `content` for each of `licences`."""
        photos = list(enumerate(licences, len(self.photos)))
        self.photos += [content] * len(licences)
        number = len(self.observations) + 1
        details = observer or f"user{number}", month, coordinates, is_obscured, quality_grade
        self.observations.append(ServedObservation(number, taxon, photos, *details))

    def list_requested_paths(self, prefix):
        return [path for _, path, _, _ in self.requests if path.startswith(prefix)]

    def create_response(self, path, query):
        """Return JSON content, the bytes of a photo, or None for 404."""
        match path.split("/")[1:]:
            case ["photos", number, _]:
                return self.photos[int(number)]
            case ["v1", "taxa"]:
                return self._search_taxa(query)
            case ["v1", "taxa", ids] if len(ids.split(",")) <= 30:
                taxa = [taxon for taxon in self.taxa if str(taxon.id) in ids.split(",")]
                return {"results": [format_taxon(t, query, has_ancestors=True) for t in taxa]}
            case ["v1", "observations"]:
                return self._search_observations(query)
            case ["v2", "species", "match"]:
                return self._match_name(query)
            case ["v2", "taxon", checklist_key, key, "info"] if checklist_key == CATALOGUE_KEY:
                [taxon] = (taxon for taxon in self.taxa if f"K{taxon.id}" == key)
                synonyms = [{"scientificName": name} for name in taxon.synonyms]
                names = format_vernacular_names(taxon)
                return {"vernacularNames": names, "synonyms": {"homotypic": synonyms}}
            case ["v1", "species", key, "vernacularNames"] if key.isdigit():
                [taxon] = (taxon for taxon in self.taxa if taxon.id == int(key))
                return {"endOfRecords": True, "results": format_vernacular_names(taxon)}
            case ["v1", "occurrence", "search"]:
                return self._search_occurrences(query)
        return None

    def _search_taxa(self, query):
        """Each word of `q` must begin a word of one of a taxon's names."""

        def is_match(name):
            words = name.lower().replace("-", " ").split()
            return all(any(w.startswith(q) for w in words) for q in query["q"].lower().split())

        taxa = [
            taxon
            for taxon in self.taxa
            if any(map(is_match, [taxon.name, *taxon.synonyms, *taxon.common_names.values()]))
            if taxon.successors is None or query.get("is_active") == "any"
            if "taxon_id" not in query or int(query["taxon_id"]) in list_ids(taxon)
        ]
        results = [format_taxon(taxon, query) for taxon in taxa[: int(query.get("per_page", 30))]]
        return {"total_results": len(taxa), "results": results}

    def _filter_observations(self, taxon_id, area, quality_grade):
        return [
            entry
            for entry in self.observations
            if any(taxon.id == taxon_id for taxon in entry.taxon.lineage)
            if quality_grade in (None, entry.quality_grade)
            if not area or compute_distance_km(entry.coordinates, area[:2]) <= area[2]
        ]

    def _search_observations(self, query):
        area = [float(query[key]) for key in ("lat", "lng", "radius") if key in query]
        codes = query["photo_license"].split(",")
        entries = [
            entry
            for entry in self._filter_observations(
                int(query["taxon_id"]), area, query.get("quality_grade")
            )
            if entry.id > int(query.get("id_above", 0))
            if any(licence in codes for _, licence in entry.photos)
        ]
        if query.get("order_by") == "random":  # anew for each page
            self._rng.shuffle(entries)
        size = min(int(query["per_page"]), 200, self.max_page_size)
        page = entries[(int(query.get("page", 1)) - 1) * size :][:size]
        return {"total_results": len(entries), "results": list(map(self._format_observation, page))}

    def _format_observation(self, entry):
        def format_attribution(licence):
            if licence == "cc0":
                return "no rights reserved"
            rights = (
                f"some rights reserved ({licence.upper()})" if licence else "all rights reserved"
            )
            return f"(c) {entry.observer.title()}, {rights}"

        return {
            "id": entry.id,
            "quality_grade": entry.quality_grade,
            "license_code": "cc0",
            "taxon": format_taxon(entry.taxon, {}),
            "user": {"login": entry.observer, "name": None},
            "observed_on": f"2024-{entry.month:02}-15",
            "location": "{},{}".format(*entry.coordinates),
            "obscured": entry.is_obscured,
            "photos": [
                {
                    "id": number,
                    "url": f"{self.url}/photos/{number}/square.jpg",
                    "license_code": licence,
                    "attribution": format_attribution(licence),
                }
                for number, licence in entry.photos
            ],
        }

    def _match_name(self, query):
        """Match exactly, then approximately, then the kingdom. `kingdom` only ranks the matches."""
        genus, *words = query["scientificName"].split()
        epithets = [w for w in words if w.isalpha() and w.islower() and w not in RANK_ABBREVIATIONS]
        name, prefix = " ".join([genus, *epithets]), "K" * (query["checklistKey"] == CATALOGUE_KEY)
        usages = [
            (usage_name.replace("× ", ""), accepted)
            for taxon in sorted(self.taxa, key=lambda t: t.ancestors[0].name != query["kingdom"])
            if taxon.rank != "complex"
            for usage_name in [taxon.name, *taxon.synonyms]
            for accepted in taxon.successors or [taxon]
        ]
        closest = difflib.get_close_matches(name, [usage[0] for usage in usages], 1, cutoff=0.9)
        matches = []
        for usage_name, taxon in (usage for usage in usages if usage[0] in closest):
            lineage = [format_usage(entry, prefix) for entry in taxon.lineage]
            match = {"usage": lineage[-1], "classification": lineage, "synonym": False}
            if usage_name != lineage[-1]["canonicalName"]:
                usage = {"name": usage_name, "canonicalName": usage_name, "status": "SYNONYM"}
                usage |= {"key": "S1", "rank": "SPECIES"}
                match |= {"usage": usage, "acceptedUsage": lineage[-1], "synonym": True}
            match_type = "EXACT" if usage_name == name else "VARIANT"
            matches.append(match | {"diagnostics": {"matchType": match_type}})
        if not matches:
            plantae = {"key": "P", "name": "Plantae", "canonicalName": "Plantae", "rank": "KINGDOM"}
            diagnostics = {"matchType": "HIGHERRANK"}
            return {"usage": plantae, "classification": [plantae], "diagnostics": diagnostics}
        if query.get("verbose") == "true":
            matches[0]["diagnostics"]["alternatives"] = matches[1:]
        return matches[0]

    def _search_occurrences(self, query):
        area = [float(value) for value in query.get("geoDistance", "")[:-2].split(",") if value]
        is_catalogue = query.get("checklistKey") == CATALOGUE_KEY
        taxon_id = int(query["taxonKey"].removeprefix("K")) if is_catalogue else None
        grade = "research" if query.get("datasetKey") == RESEARCH_GRADE_DATASET_KEY else None
        entries = self._filter_observations(taxon_id, area, grade)
        if "shuffle" in query:
            random.Random(query["shuffle"]).shuffle(entries)
        offset, limit = int(query["offset"]), min(int(query["limit"]), self.max_page_size)
        results = list(map(self._format_occurrence, entries[offset : offset + limit]))
        is_end = offset + limit >= len(entries)
        return {"limit": limit, "endOfRecords": is_end, "count": len(entries), "results": results}

    def _format_occurrence(self, entry):
        def format_licence(code):
            path = "publicdomain/zero/1.0" if code == "cc0" else f"licenses/{code[3:]}/4.0"
            return f"http://creativecommons.org/{path}/"

        lineage = [
            {"key": f"K{taxon.id}", "name": taxon.name, "rank": format_gbif_rank(taxon)}
            for taxon in entry.taxon.lineage
        ]
        return {
            "key": entry.id,
            "references": f"https://www.inaturalist.org/observations/{entry.id}",
            "license": format_licence("cc0"),
            "classifications": {CATALOGUE_KEY: {"classification": lineage}},
            "recordedBy": entry.observer,
            "eventDate": f"2024-{entry.month:02}-15T10:00",
            "decimalLatitude": entry.coordinates[0],
            "decimalLongitude": entry.coordinates[1],
            "coordinateUncertaintyInMeters": 27_000 if entry.is_obscured else 4.0,
            "media": [
                {
                    "type": "StillImage",
                    "identifier": f"{self.url}/photos/{number}/original.jpg",
                    "creator": entry.observer.title(),
                    **({"license": format_licence(licence)} if licence else {}),
                }
                for number, licence in entry.photos
            ],
        }


def list_ids(taxon):
    return [entry.id for entry in taxon.lineage]


def format_taxon(taxon, query, *, has_ancestors=False):
    content = {
        "id": taxon.id,
        "name": taxon.name,
        "rank": taxon.rank,
        "is_active": taxon.successors is None,
        "ancestor_ids": list_ids(taxon),
        "iconic_taxon_name": taxon.lineage[0].name,
        "current_synonymous_taxon_ids": taxon.successors and [t.id for t in taxon.successors],
    }
    if common_name := taxon.common_names.get(query.get("locale", "en")):
        content["preferred_common_name"] = common_name
    if query.get("all_names") == "true":
        names = [("sci", name) for name in (taxon.name, *taxon.synonyms)]
        names += taxon.common_names.items()
        content["names"] = [{"name": name, "locale": locale} for locale, name in names]
    if has_ancestors:
        content["ancestors"] = [format_taxon(ancestor, {}) for ancestor in taxon.ancestors]
    return content


def format_gbif_rank(taxon):
    return "SPECIES" if taxon.rank == "hybrid" else taxon.rank.upper()


def format_usage(taxon, key_prefix):
    return {
        "key": f"{key_prefix}{taxon.id}",
        "name": taxon.name,
        "canonicalName": taxon.name.replace("× ", ""),
        "rank": format_gbif_rank(taxon),
        "status": "ACCEPTED",
    }


def format_vernacular_names(taxon):
    return [
        {"vernacularName": name, "language": ISO_639_2_CODES[language]}
        for language, name in taxon.common_names.items()
    ]


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.requests.append((time.monotonic(), url.path, query, self.headers))
        status, headers, body = self.server.intercept(url.path, query) or (200, {}, None)
        if body is None and (body := self.server.create_response(url.path, query)) is None:
            status, body = 404, b""
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                body, headers = gzip.compress(body, 1), headers | {"Content-Encoding": "gzip"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
