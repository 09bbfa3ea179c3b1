import copy

import pytest

from bagwise.workflows.predict import predict
from tests.support.brightness import brightness_model
from tests.support.listener import write_heads
from tests.support.network import Pacs
from tests.support.outputs import rows_of


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    """Every second head has a bright patch in slice 1, and a larger one in slice 4."""
    folder = tmp_path_factory.mktemp("listen") / "export"
    studies = write_heads(folder, 4)
    for number, images in enumerate(studies):
        for index, image in enumerate(images):
            hu = image.pixel_array.astype(int) - 1024
            hu[(hu > 40) & (hu < 100)] = 35
            side = {1: 13 + number, 4: 18 + number}.get(index, 0) * (number % 2)
            hu[22 : 22 + side, 22 : 22 + side] = 65
            image.PixelData = (hu + 1024).astype("<u2").tobytes()
            image.save_as(image.filename)
    return folder, studies


@pytest.fixture(scope="session")
def predicted(export):
    """The rows that `predict` gives the studies."""
    results = export[0].with_name("predicted")
    predict(brightness_model(), export[0], results, pictures=False)
    return rows_of(results / "predictions.csv")


@pytest.fixture
def studies(export):
    return copy.deepcopy(export[1])


@pytest.fixture
def normal(studies, predicted):
    return studies[[row["prediction"] for row in predicted].index("normal")]


@pytest.fixture
def bleed(studies, predicted):
    return studies[[row["prediction"] for row in predicted].index("bleed")]


@pytest.fixture
def pacs():
    return Pacs()
