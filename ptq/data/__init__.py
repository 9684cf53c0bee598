"""Labelled images from files, and a classifier trained on them."""

from ptq.data.classifier import image_network, train_classifier
from ptq.data.formats import load_images
from ptq.data.images import ImageSet

__all__ = ["ImageSet", "image_network", "load_images", "train_classifier"]
