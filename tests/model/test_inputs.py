from helpers import write_table

from tepal.model.inputs import read_inputs


def test_read_inputs_assigns_organs_in_row_order_when_observations_interleave(tmp_path):
    table = write_table(tmp_path / "table.csv", "path observation", enumerate("ABaCb"))
    inputs = read_inputs(["first.jpg", table], [None, *"01234"], {}, read_xml=False)
    assert next(inputs).organ == ""
    pairs = [(photo_input.photo.name, photo_input.organ) for photo_input in inputs]
    assert pairs == [(row_number, row_number) for row_number in "02143"]
