"""Write the files of small sources for the readers' tests."""

TERMS = "http://rs.tdwg.org/dwc/terms/"


def write_files(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "utf-8")
    return root


def write_archive(root, tables):
    """Write a Darwin Core archive from {row type: CSV text}. The first table is the core."""
    sections = []
    for row_type, text in tables.items():
        tag, key = ("extension", "coreid") if sections else ("core", "id")
        terms = list(enumerate(text.partition("\n")[0].split(",")))[1:]
        fields = "".join(f'<field index="{i}" term="{TERMS}{term}"/>' for i, term in terms)
        sections.append(
            f'<{tag} encoding="UTF-8" fieldsTerminatedBy="," ignoreHeaderLines="1" '
            f'rowType="{TERMS}{row_type}"><files><location>{row_type}</location></files>'
            f'<{key} index="0"/>{fields}</{tag}>'
        )
    descriptor = f'<archive xmlns="http://rs.tdwg.org/dwc/text/">{"".join(sections)}</archive>'
    return write_files(root, tables | {"meta.xml": descriptor})
