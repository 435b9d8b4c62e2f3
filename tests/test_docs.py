"""Check the manual's examples, links and references against the product."""

import dataclasses
import inspect
import pkgutil
import re
import shlex
import shutil
import typing
from pathlib import Path

import numpy as np
import pytest
import typer
from leaves import draw_leaf
from manual import (
    BACKGROUND_SPECIES,
    NEW_SPECIES,
    SKIPPED_COMMANDS,
    ExampleRunner,
    create_example_directory,
    is_skipped,
    parse_examples,
    split_commands,
    truncate_output,
)

import tepal
import tepal.fisher
from tepal.cli.app import app

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
# The pages for contributors show development commands and fragments of source code.
CONTRIBUTOR_PAGES = ("contributing.md", "extending.md")
ALL_PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
USER_PAGES = [page for page in ALL_PAGES if page.name not in ("CHANGELOG.md", *CONTRIBUTOR_PAGES)]
COMMANDS = typer.main.get_command(app).commands
# One colour per species keeps the tiny backbone's answers far from every threshold.
SPECIES_COLOURS = {
    "Acer negundo": (200, 20, 20),
    "Parthenocissus quinquefolia": (20, 200, 20),
    "Quercus ilicifolia": (20, 20, 200),
    "Sambucus canadensis": (200, 200, 20),
    "Sansevieria trifasciata": (20, 200, 200),
    "Toxicodendron radicans": (20, 20, 20),
    NEW_SPECIES: (120, 120, 120),
    BACKGROUND_SPECIES: (200, 20, 200),
}
# The species drawn in the last photo of (label, split). check.md shows two wrong labels, and
# evaluate.md shows `unknown` answers.
MISLABELLED_PHOTOS = {
    ("Acer negundo", "train"): "Sansevieria trifasciata",
    ("Toxicodendron radicans", "train"): "Sansevieria trifasciata",
    ("Acer negundo", "test"): BACKGROUND_SPECIES,
}


def read_page(page):
    return page.read_text(encoding="utf-8")


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def normalize_output(output):
    """Replace what depends on the photos, the backbone or the CPU, and keep every other word."""
    output = re.sub(r"\b[0-9a-f]{32}\b", "<id>", output)
    output = re.sub("|".join([*SPECIES_COLOURS, r"Toxicodendron \w+"]), "<species>", output)
    output = re.sub(r"(?<![\w.-])[-+]?\d+(,\d{3}\b)*(\.\d+)?(e-\d+)?", "<number>", output)
    return [line.split() for line in output.splitlines()]


def draw_photo(path, colour, rng):
    lobed_leaf_traits = (0.8, 5, 0.2, 0, colour)
    draw_leaf(lobed_leaf_traits, rng, 96).save(path)
    return path


@pytest.fixture(scope="module")
def example_directory(shared_cache, tmp_path_factory):
    """The manual's files, with drawn leaves instead of photos."""
    directory = tmp_path_factory.mktemp("manual")
    rng = np.random.default_rng(1)
    photo_paths = {
        (species, split): [
            draw_photo(directory / f"{species} {split} {index}.jpg", colour, rng)
            for index in range(photo_count)
        ]
        for species, colour in SPECIES_COLOURS.items()
        for split, photo_count in (("train", 24), ("test", 4))
    }
    for key, species in MISLABELLED_PHOTOS.items():
        draw_photo(photo_paths[key][-1], SPECIES_COLOURS[species], rng)
    create_example_directory(directory / "example", photo_paths)
    return directory / "example"


@parametrize_pages([page for page in USER_PAGES if parse_examples(read_page(page))])
def test_examples_print_documented_output(
    page, example_directory, tiny_vit, empty_index, tmp_path, request
):
    if page.name == "offline-app.md":  # it downloads a runtime, as the tests on real photos may
        request.getfixturevalue("data_directory")
    directory = shutil.copytree(example_directory, tmp_path / "example")
    if page.name == "fisher.md":  # its default settings are slow, so it gets 8 photos a species
        for path in directory.glob("photos/*/*.jpg"):
            if int(path.stem) > 8:
                path.unlink()
    with ExampleRunner(directory, tiny_vit) as runner:
        for example in parse_examples(read_page(page)):
            output = runner.run_example(example)
            if example.output is not None:
                output = truncate_output(output, example.output)
                assert normalize_output(output) == normalize_output(example.output), output
            elif page != README:  # its quick start lists commands whose pages show the output
                assert not output, f"{page.name} omits the output of {example.code!r}."


def list_shell_commands(page):
    examples = parse_examples(read_page(page))
    scripts = [example.code for example in examples if example.language == "sh"]
    return [command for script in scripts for command in split_commands(script)]


def test_skipped_commands_are_valid():
    commands = [command for page in USER_PAGES for command in list_shell_commands(page)]
    for pattern in SKIPPED_COMMANDS:
        assert any(re.search(pattern, command) for command in commands), f"{pattern} is unused."
    for arguments in map(shlex.split, filter(is_skipped, commands)):
        if "tepal" in arguments:
            name, *arguments = arguments[arguments.index("tepal") + 1 :]
            COMMANDS[name].make_context(name, arguments)  # raises on a usage error


def list_options(command):
    parameters = [parameter for parameter in command.params if parameter.opts[0].startswith("-")]
    return {name for parameter in parameters for name in parameter.opts + parameter.secondary_opts}


def find_options(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


@parametrize_pages(USER_PAGES)
def test_inline_code_uses_existing_options(page):
    all_options = {"--help"}.union(*map(list_options, COMMANDS.values()))
    prose = re.sub(r"^```.*?^```", "", read_page(page), flags=re.DOTALL | re.MULTILINE)
    for code in re.findall(r"`([^`]+)`", prose):
        first_word = code.removeprefix("tepal ").split()[0]
        if code.startswith("tepal ") or first_word in COMMANDS:
            assert find_options(code) <= list_options(COMMANDS[first_word]), code
        elif first_word.startswith("--") and page.name != "benchmarks.md":  # scripts' options
            assert find_options(code) <= all_options, code


@pytest.mark.parametrize("name", COMMANDS)
def test_command_pages_document_every_option(name):
    page_names = {"serve": ["serving"], "identify": ["identify", "answers"]}.get(name, [name])
    markdown = "".join(read_page(ROOT / f"docs/{page_name}.md") for page_name in page_names)
    common_options = find_options(read_page(ROOT / "docs/index.md")) | {"-o"}
    assert list_options(COMMANDS[name]) <= find_options(markdown) | common_options


@parametrize_pages(ALL_PAGES)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            prose = re.sub(r"^```.*?^```", "", read_page(target), flags=re.DOTALL | re.MULTILINE)
            headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_index_links_to_every_user_page():
    linked_names = set(re.findall(r"\]\(([\w-]+\.md)", read_page(ROOT / "docs/index.md")))
    assert {page.name for page in USER_PAGES} - linked_names == {"README.md", "index.md"}


def list_public_names():
    return [
        *(f"tepal.{name}" for name in tepal.__all__),
        *(f"tepal.fisher.{name}" for name in tepal.fisher.__all__),
    ]


def test_python_reference_has_every_public_name():
    reference = read_page(ROOT / "docs/python.md")
    headings = re.findall(r"^#+ (\w+)$", reference, re.MULTILINE)
    assert {name.rpartition(".")[2] for name in list_public_names()} <= set(headings)
    model_members = {name for name in vars(tepal.Model) if not name.startswith("_")}
    assert model_members <= set(re.findall(r"`model\.(\w+)", reference))


def list_callable_names():
    names = [name for name in list_public_names() if ".fisher." in name or name.islower()]
    methods = inspect.getmembers(tepal.Model, inspect.isfunction)
    return [*names, *(f"model.{name}" for name, _ in methods if not name.startswith("_"))]


@pytest.mark.parametrize("name", list_callable_names())
def test_python_reference_matches_signature(name):
    function = pkgutil.resolve_name(name.replace("model.", "tepal.Model."))
    [parameter_list] = re.findall(rf"`{name}\((.*?)\)`", read_page(ROOT / "docs/python.md"))
    documented = dict(inspect.signature(eval(f"lambda {parameter_list}: None")).parameters)
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:  # annotated as Unpack[a TypedDict]
            [keywords] = typing.get_args(typing.get_type_hints(function)[parameter.name])
            for keyword in keywords.__annotations__:
                assert documented.pop(keyword).kind is parameter.KEYWORD_ONLY
        elif parameter.name != "self":
            assert documented.pop(parameter.name) == parameter.replace(annotation=parameter.empty)
    assert not documented


@pytest.mark.parametrize(
    ("class_name", "page_name"),
    [
        ("Identification", "identify"),
        ("Evaluation", "evaluate"),
        ("Audit", "check"),
        *(
            (name, "python")
            for name in ("Answer", "Candidate", "Comparison", "Exported", "Fetched")
        ),
    ],
)
def test_result_attributes_are_documented(class_name, page_name):
    reference = read_page(ROOT / "docs/python.md")
    markdown = reference.split(f"### {class_name}\n")[1].split("\n#")[0]
    if page_name != "python":
        markdown += read_page(ROOT / f"docs/{page_name}.md")
    field_names = {field.name for field in dataclasses.fields(getattr(tepal, class_name))}
    assert field_names <= set(re.findall(r"`(\w+)`", markdown))
