"""The keys of `Dataset.warning_counts`.

They are printed, and they are also the keys of `notes` in the JSON of `yolo3 data`. Scripts can depend on
that, so their wording is fixed.
"""

BACKGROUND_IMAGES = "pictures without a label file, taken as background"
REORIENTED_IMAGES = (
    "pictures turned upright by their rotation tag (labels from a tool that ignores it would be wrong)"
)
REDUNDANT_LABEL_FILES = "pictures that are labelled twice, and read once"
CLIPPED_BOXES = "boxes clipped to their picture"
EMPTY_BOXES = "boxes dropped, since they have no size"
SHAPES_WITHOUT_BOX = "points, lines and tags passed over, since they have no box"

# Templates for `str.format`.
UNKNOWN_CLASS = "boxes dropped, since {owner} has no class {class_name!r}"
SIMILAR_CLASS_NAMES = (
    "names that differ only in case or spelling, and stay apart unless `classes` has just one ({groups})"
)
