import base64
import io

import numpy as np
from PIL import Image

from bagwise.reports.pictures import data_uri, heat_uri


def decoded(address):
    return np.array(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1])))).astype(int)


def test_colours_and_sides_are_kept():
    picture = np.zeros((32, 64, 3), np.uint8)
    picture[:, :32] = (200, 30, 60)
    shown = decoded(data_uri(picture))
    assert np.abs(shown[16, 8] - (200, 30, 60)).max() < 5
    assert shown[16, 56].max() < 5


def test_a_large_picture_shrinks_in_proportion():
    assert decoded(data_uri(np.zeros((300, 1200), np.uint8), largest=400)).shape == (100, 400)


def test_a_strided_channel_is_encoded_as_it_is():
    channels = np.stack([np.full((16, 16), level, np.uint8) for level in (40, 200)], axis=-1)
    assert np.abs(decoded(data_uri(channels[..., 1])) - 200).max() < 2


def test_heat_is_clear_where_there_is_none_and_never_opaque():
    (row,) = decoded(heat_uri(np.array([[0, np.nan, 0.5, 1]])))
    assert row[0, 3] == row[1, 3] == 0 < row[2, 3] < row[3, 3] < 200
    assert row[3, 0] > 4 * row[3, 2]
    assert heat_uri(np.full((4, 4), 0.02)) is None
