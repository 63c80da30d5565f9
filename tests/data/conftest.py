import pytest

from ktfast import read_log


@pytest.fixture
def write(tmp_path):
    def to_file(name, text):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return to_file


@pytest.fixture
def read(write):
    """Reads text as a file, with other text as its metadata."""

    def from_text(text, name="log.csv", meta=None, **options):
        if meta is not None:
            options["metadata"] = write("meta.csv", meta)
        return read_log(write(name, text), **options)

    return from_text


@pytest.fixture
def column():
    def of(log, name):
        values = log.to_frame()[name].astype(object)
        return values.where(values.notna(), None).tolist()

    return of
