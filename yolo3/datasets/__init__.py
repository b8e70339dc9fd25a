"""Read labeled images in any supported format into a `Dataset`.

`loader.DatasetReader` takes each data path through these steps:

1. `archives` extracts zip archives.
2. `layouts` lists the files, assigns them to splits, and pairs images with label files.
3. `parsers` parses each label file. Its docstring explains how to add a format.
4. `validation` converts the parsed labels to samples, and collects the errors.
5. `merging` combines the label files of one image.
6. `class_ids` numbers the classes.

`scanner` runs steps 2 and 3. `masks` reads segmentation datasets, and `writers` exports detection datasets.
"""

from yolo3.datasets.dataset import Dataset, Sample
from yolo3.datasets.loader import DatasetReader, read_dataset

__all__ = ["Dataset", "DatasetReader", "Sample", "read_dataset"]
