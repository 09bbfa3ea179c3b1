"""Encoders: each instance to a feature vector, and sometimes to a score map as well."""

from bagwise.nn.encoders.base import Encoded, Encoder, FeatureEncoder
from bagwise.nn.encoders.image import ImageEncoder, MeanAndMax, ScoreMap
from bagwise.nn.encoders.small_cnn import SmallCNN

__all__ = [
    "Encoded",
    "Encoder",
    "FeatureEncoder",
    "ImageEncoder",
    "MeanAndMax",
    "ScoreMap",
    "SmallCNN",
]
