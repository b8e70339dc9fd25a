"""What a sink receives: a source that is being read, and the result for each of its frames."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from yolo3._util.overwriting import OverwritePolicy, is_placeholder
from yolo3.arrays import Pixels
from yolo3.detections import Detections
from yolo3.media.images import DecodedImage, read_image
from yolo3.media.video import Frame, LiveStream, Video
from yolo3.pipeline.journal import JournalRecord
from yolo3.pipeline.processor import Prediction, Processor
from yolo3.pipeline.provenance import SourceIdentity
from yolo3.pipeline.sources import Source
from yolo3.tracking.anonymize import blur_boxes
from yolo3.tracking.counting import Event
from yolo3.tracking.session import Observation, Overlay


@dataclass(frozen=True)
class OpenSource(Source):
    """A source that is being read. An image is a source with one frame and no `video`."""

    video: Video | None = None
    last_record: JournalRecord | None = None  # of this source in the interrupted run that is being resumed

    @classmethod
    def from_source(
        cls, source: Source, video: Video | None = None, last_record: JournalRecord | None = None
    ) -> Self:
        return cls(**vars(source), video=video, last_record=last_record)

    @cached_property
    def is_live(self) -> bool:
        """Return whether the frames cannot be read again, so that their outputs must never be replaced.

        That applies to pipes and to every stream with no stated end, since a camera that sends its buffer
        first cannot be told from a recording.
        """
        return self.video is not None and (isinstance(self.video, LiveStream) or self.is_pipe)

    @cached_property
    def identity(self) -> SourceIdentity:
        return SourceIdentity.read(self)

    def can_replace(self, path: Path, policy: OverwritePolicy) -> bool:
        """Return whether writing this source's output to `path` would lose nothing irreplaceable."""
        if not os.path.exists(path) or is_placeholder(path):
            return True
        return not (self.is_live or policy.has_live_content(path))


class EncodedFile(NamedTuple):
    path: Path
    content: bytes


@dataclass(frozen=True)
class Result:
    """The result for an image or for one frame of a video."""

    source: OpenSource
    frame: Frame | None  # None for an image
    image: DecodedImage  # as the model received it, which may be smaller than `image.full_hw`
    prediction: Prediction | None  # None only in a skipped frame that no prediction applies to
    processor: Processor
    is_skipped: bool = False  # by `every`. It repeats the last prediction, and only drawing sinks receive it.
    observation: Observation | None = None  # the tracker's input
    events: Sequence[Event] = ()  # at lines and zones
    overlay: Overlay | None = None  # the regions to draw, and the boxes that no written image may show
    encoded_files: dict[object, list[EncodedFile]] = field(default_factory=dict)  # a cache, by sink

    @property
    def frame_index(self) -> int | None:
        """Return the index in the video. In a tracked image sequence, see `observation.frame_index`."""
        return self.frame.index if self.frame else None

    @property
    def detections(self) -> Detections:
        """Return the prediction of a detector."""
        assert isinstance(self.prediction, Detections)
        return self.prediction

    @cached_property
    def pixels(self) -> Pixels:
        """Return the image at full size. A sink that writes it must use `anonymized_pixels` instead."""
        if self.image.is_full_size:
            return self.image.pixels
        if self.frame:
            return self.frame.to_full_pixels()
        return read_image(Path(str(self.source.location)))

    @cached_property
    def anonymized_pixels(self) -> Pixels:
        """Return the image at full size, blurred if `blur` is set, and with no annotations."""
        if not self.overlay or self.overlay.blurred_xyxy is None:
            return self.pixels
        return blur_boxes(self.pixels, self.overlay.blurred_xyxy)

    @cached_property
    def annotated_pixels(self) -> Pixels:
        """Return the image at full size, with the prediction drawn on it or blurred."""
        if self.overlay:
            return self.overlay.draw(self.pixels, self.detections, self.processor.annotator)
        if self.prediction is None:
            return self.pixels
        return self.processor.draw(self.pixels, self.prediction)
