"""Dataset layouts: which files form each split, and which label file belongs to which image.

One directory may mix layouts, so all of them are applied to it. `discovery.build_file_index` lists the files,
and these layouts add the splits that the data defines:

- `config_files`: Ultralytics' `data.yaml` and Darknet's `obj.data`.
- `list_files`: image lists such as `train.txt`, with the conventions of `voc` and `kitti`.

`split_assignment` then decides the split of each file, and two resolvers return `AnnotationSource` records:

- `standalone`: label files that name their own images, such as COCO's JSON.
- `sidecars`: label files that are named after an image, such as `labels/a.txt` for `images/a.jpg`.

`background` decides whether an image that neither of them covers is background or unused.
"""

from yolo3.datasets.layouts.discovery import build_file_index
from yolo3.datasets.layouts.file_index import FileIndex

__all__ = ["FileIndex", "build_file_index"]
