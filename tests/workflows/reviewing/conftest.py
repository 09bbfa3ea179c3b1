import shutil

import pytest

from bagwise.synthetic import heads
from bagwise.tasks.hemorrhage.task import Hemorrhage
from bagwise.workflows.predict import predict
from tests.support.brightness import brightness_model


@pytest.fixture(scope="session")
def head_model():
    # The square is narrower than the source, so the pictures do not simply cover it.
    return brightness_model(Hemorrhage(image_size=64, windows="40/80", field_of_view=200))


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    """Six studies of ten slices, of which `study-005` is damaged."""
    folder = tmp_path_factory.mktemp("Jane Roe") / "export"
    heads.write_studies(folder, 6, seed=1, size=64, slices=10)
    broken = folder / "study-005" / "003.dcm"
    broken.write_bytes(broken.read_bytes()[:-2000])
    return folder


@pytest.fixture(scope="session")
def predicted(head_model, export, tmp_path_factory):
    return predict(head_model, export, tmp_path_factory.mktemp("predicted")).run


@pytest.fixture
def results(predicted, tmp_path):
    return shutil.copytree(predicted.folder, tmp_path / "results")
