import pytest

from forerun.history.importers.files import import_files
from forerun.history.interface import Selection
from forerun.history.store import Store


@pytest.fixture
def read(home, tmp_path):
    """Import some text, and return all the entries."""

    def call(*texts, name="runs.txt"):
        paths = [tmp_path / f"{'x' * n}{name}" for n in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        with Store(home) as store:
            import_files(store, paths)
            return list(store.every(Selection()))

    return call
