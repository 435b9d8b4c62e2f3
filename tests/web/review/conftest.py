import os
import shutil
import socket
import threading
from contextlib import closing

import pytest
import uvicorn

from tepal.images.identity import hash_image_data
from tepal.model.serialization import read_model
from tepal.surveys import rows
from tepal.surveys.database import create_database
from tepal.surveys.identifier import RecordIdentifier
from tepal.surveys.records import UNKNOWN_TAXON, ModelAnswer, RecordCandidate, Taxon
from tepal.surveys.store import open_survey
from tepal.web.review.routes import create_app

START_TIME = 1_780_000_000  # 2026-05-28 20:26:40
# For records 1 to 6: the photos, the answer, its confidence, and the seconds after START_TIME.
# The least certain come first in the order 3, 5, 2, 6, 4, 1.
RECORDS = [
    (["star leaf/0"], "star leaf", 0.99, 0),
    (["round leaf/0", "round leaf/1", "lance leaf/0"], "round leaf", 0.7, 60),
    (["clover leaf/0"], None, None, 120),
    (["star leaf/1"], "star leaf", 0.95, 86_400),
    (["star leaf/2"], "star leaf", 0.6, 86_460),
    (["lobed leaf/0"], "lobed leaf", 0.92, None),
]


@pytest.fixture(scope="session")
def survey_template(tmp_path_factory, leaves, model, model_directory):
    """A survey of RECORDS. Their answers are fixed, so that they do not depend on the network."""
    directory, parts = tmp_path_factory.mktemp("review") / "survey", read_model(model_directory)
    identifier = RecordIdentifier(parts, model_directory, *parts.revisions.values())
    identifier.species = tuple(
        entry._replace(common_name="Wood sorrel") if entry.name == "clover leaf" else entry
        for entry in identifier.species
    )
    create_database(directory)
    with open_survey(directory) as survey, survey.database.begin(write=True) as connection:
        model_id = identifier.register_model(connection)
        connection.execute("UPDATE survey SET model_id = ?", [model_id])
        for index, (photo_names, name, confidence, seconds) in enumerate(RECORDS):
            record_id = rows.create_record(connection, "inferred")
            for offset, photo_name in enumerate(photo_names):
                path = leaves / "test" / f"{photo_name}.jpg"
                photo = {"record_id": record_id, "file_size": 0, "modified_ns": 0}
                photo |= {
                    "path": os.fsencode(path),
                    "image_hash": hash_image_data(path.read_bytes()),
                }
                if seconds is not None:
                    photo |= {"local_time": START_TIME + seconds + offset}
                    photo |= {"latitude": 43 + index / 1000, "longitude": -89.0}
                vector = model.embed([path])[0].astype("<f2").tobytes()
                values = rows.write_row(connection, "photos", photo), identifier.encoder_key, vector
                connection.execute("INSERT INTO vectors VALUES (?, ?, ?)", values)
            candidates = (
                RecordCandidate(name or "lance leaf", confidence or 0.3),
                RecordCandidate("toothed leaf", 0.01),
            )
            taxon = Taxon(name, "species") if name else UNKNOWN_TAXON
            answer = ModelAnswer(taxon, confidence, candidates, None if name else "undecided")
            rows.write_answer(connection, record_id, answer, model_id)
            rows.update_time_and_position(connection, record_id)
            rows.increment_version(connection, record_id)
    return directory


@pytest.fixture
def survey(survey_template, tmp_path):
    with open_survey(shutil.copytree(survey_template, tmp_path / "survey")) as survey:
        yield survey


@pytest.fixture
def replace_photo(survey, tmp_path):
    """A function that makes `content` the file of a photo of `survey`, and returns its path."""

    def write_photo(photo_id, content, name="photo.jpg"):
        (path := tmp_path / name).write_bytes(content)
        with survey.database.begin(write=True) as connection:
            query = "UPDATE photos SET path = ?, image_hash = ? WHERE id = ?"
            connection.execute(query, [os.fsencode(path), hash_image_data(content), photo_id])
        return path

    return write_photo


@pytest.fixture
def review_url(survey):
    """The URL of a server in a thread, which starts far sooner than a process."""
    with (
        open_survey(survey.path) as store,
        closing(socket.create_server(("127.0.0.1", 0))) as listener,
    ):
        server = uvicorn.Server(uvicorn.Config(create_app(store), log_level="error", ws="none"))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        server.should_exit = True
        thread.join()
