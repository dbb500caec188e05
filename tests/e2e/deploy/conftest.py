import known_models
import pytest


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    known_models.write_all(folder)
    return folder
