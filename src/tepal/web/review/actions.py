"""The request bodies that change a survey. Each names the versions of the records that it saw."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, PositiveInt

from tepal.surveys.records import Change, Rank
from tepal.surveys.store import Survey


class _RecordAction(BaseModel):
    id: int
    version: int


class Confirm(_RecordAction):
    kind: Literal["confirm"]
    name: str | None = None
    rank: Rank | None = None

    def apply(self, survey: Survey) -> Change:
        return survey.confirm(self.id, self.version, self.name, self.rank)


class RejectOrReset(_RecordAction):
    kind: Literal["reject", "reset"]

    def apply(self, survey: Survey) -> Change:
        return (survey.reject if self.kind == "reject" else survey.reset)(self.id, self.version)


class Annotate(_RecordAction):
    kind: Literal["annotate"]
    note: str

    def apply(self, survey: Survey) -> Change:
        return survey.annotate(self.id, self.version, self.note)


class Split(_RecordAction):
    kind: Literal["split"]
    photo_ids: list[int]

    def apply(self, survey: Survey) -> Change:
        return survey.split(self.id, self.version, self.photo_ids)


class MergeOrConfirmAll(BaseModel):
    kind: Literal["merge", "confirm_all"]
    versions: list[tuple[int, int]]  # (id, version); a JavaScript object would sort the ids

    def apply(self, survey: Survey) -> Change:
        return (survey.merge if self.kind == "merge" else survey.confirm_all)(dict(self.versions))


class Undo(BaseModel):
    kind: Literal["undo"]
    action_id: PositiveInt

    def apply(self, survey: Survey) -> Change:
        return survey.undo(self.action_id)


type Action = Annotated[
    Confirm | RejectOrReset | Annotate | Split | MergeOrConfirmAll | Undo,
    Field(discriminator="kind"),
]
