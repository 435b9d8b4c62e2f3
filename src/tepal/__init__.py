"""Tepal turns labelled plant photos into a species identifier.

Names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tepal.utils.errors import PhotoError, TepalError

if TYPE_CHECKING:
    from tepal.calibration.decisions import Answer
    from tepal.datasets.download.fetch import fetch
    from tepal.datasets.download.result import Fetched, FetchedName
    from tepal.evaluation.audit import Audit, check
    from tepal.evaluation.comparison import Comparison, compare
    from tepal.evaluation.evaluate import evaluate
    from tepal.evaluation.results import Evaluation
    from tepal.exporting.app import ExportedApp, export_app
    from tepal.exporting.export import Exported, export
    from tepal.model.description import ModelInfo, info
    from tepal.model.embedding import Embeddings, embed
    from tepal.model.identification import Candidate, Identification
    from tepal.model.model import Model, load
    from tepal.surveys.exporters.export import ExportedRecords, records
    from tepal.surveys.ingest import survey
    from tepal.surveys.records import ConflictError, Record, RecordFilter
    from tepal.surveys.store import Survey, open_survey
    from tepal.training.add import add
    from tepal.training.edit import edit
    from tepal.training.train import train
    from tepal.web.review.server import review
    from tepal.web.serve import serve

__version__ = "0.11.1"
__all__ = [
    "Answer",
    "Audit",
    "Candidate",
    "Comparison",
    "ConflictError",
    "Embeddings",
    "Evaluation",
    "Exported",
    "ExportedApp",
    "ExportedRecords",
    "Fetched",
    "FetchedName",
    "Identification",
    "Model",
    "ModelInfo",
    "PhotoError",
    "Record",
    "RecordFilter",
    "Survey",
    "TepalError",
    "add",
    "check",
    "compare",
    "edit",
    "embed",
    "evaluate",
    "export",
    "export_app",
    "fetch",
    "info",
    "load",
    "open_survey",
    "records",
    "review",
    "serve",
    "survey",
    "train",
]

_MODULES = {
    "Answer": "calibration.decisions",
    "Candidate": "model.identification",
    "Identification": "model.identification",
    "Model": "model.model",
    "load": "model.model",
    "ModelInfo": "model.description",
    "info": "model.description",
    "Embeddings": "model.embedding",
    "embed": "model.embedding",
    "Comparison": "evaluation.comparison",
    "compare": "evaluation.comparison",
    "Evaluation": "evaluation.results",
    "evaluate": "evaluation.evaluate",
    "Audit": "evaluation.audit",
    "check": "evaluation.audit",
    "Fetched": "datasets.download.result",
    "FetchedName": "datasets.download.result",
    "fetch": "datasets.download.fetch",
    "Exported": "exporting.export",
    "export": "exporting.export",
    "ExportedApp": "exporting.app",
    "export_app": "exporting.app",
    "ExportedRecords": "surveys.exporters.export",
    "records": "surveys.exporters.export",
    "survey": "surveys.ingest",
    "ConflictError": "surveys.records",
    "Record": "surveys.records",
    "RecordFilter": "surveys.records",
    "Survey": "surveys.store",
    "open_survey": "surveys.store",
    "review": "web.review.server",
    "serve": "web.serve",
    "add": "training.add",
    "edit": "training.edit",
    "train": "training.train",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'tepal' has no attribute {name!r}")
        return getattr(import_module(f"tepal.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
