"""The adapter between a model and the pipeline: how to run it on an image, and how to draw its output."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace

from yolo3.arrays import Pixels
from yolo3.detections import Detections
from yolo3.detector import YOLO
from yolo3.errors import reject_unused_options
from yolo3.media.drawing import Annotator
from yolo3.media.images import DecodedImage
from yolo3.media.read_options import ReadOptions
from yolo3.media.sampling import Sampling
from yolo3.pipeline.sources import Source
from yolo3.predictor import Predictor
from yolo3.tracking.anonymize import MAX_DETECTION_INTERVAL
from yolo3.tracking.counting import AnchorPoint
from yolo3.tracking.regions import Line, Zone
from yolo3.tracking.session import TrackingConfig, TrackingSession

type Prediction = Detections | Pixels  # A segmentation model predicts an (H, W) mask of class ids.


class Processor(ABC):
    """A model, with all options that determine its results."""

    def __init__(
        self,
        predictor: Predictor,
        annotator: Annotator,
        settings: Mapping[str, object],
        sampling: Sampling | None = None,
        tracking: TrackingConfig | None = None,
    ) -> None:
        """Store `settings`, which are the options that a resumed run must not change, as JSON values."""
        self.predictor = predictor
        self.annotator = annotator
        self.settings = settings
        self.sampling = sampling or Sampling()
        self.tracking = tracking

    @abstractmethod
    def predict(self, image: DecodedImage) -> Prediction:
        """Run the model on `image` with the lowest latency."""

    @abstractmethod
    def predict_many(self, images: Iterable[DecodedImage]) -> Generator[Prediction]:
        """Run the model on `images` in overlapped batches, and yield the predictions in order."""

    @abstractmethod
    def predict_concurrently(self, image: DecodedImage) -> Prediction:
        """Run the model on `image` while other threads do the same, with the highest total throughput."""

    @abstractmethod
    def draw(self, pixels: Pixels, prediction: Prediction) -> Pixels:
        """Return a copy of `pixels` with `prediction` drawn on it."""

    def get_read_options(self) -> ReadOptions:
        """Return the time range of the frames to read, and the frame size that the model needs."""
        return ReadOptions(
            start=self.sampling.start, end=self.sampling.end, get_min_size=self.predictor.get_required_size
        )

    def create_session(self, name: str) -> TrackingSession | None:
        """Return a session for the video or image sequence `name`, or None without tracking and blurring."""
        return TrackingSession(self.tracking, name) if self.tracking else None

    def get_sequence_name(self, image_source: Source) -> str | None:
        """Return the directory whose images are tracked together with `image_source`, or None."""
        return image_source.directory_name if self.tracking and self.tracking.track else None


class DetectionProcessor(Processor):
    """Detects objects, and optionally tracks, counts and blurs them."""

    def __init__(
        self,
        yolo: YOLO,
        sampling: Sampling,
        *,
        track: bool = False,
        regions: Iterable[Line | Zone] = (),
        blur: bool = False,
        anchor_point: AnchorPoint | None = None,
        track_timeout: float | None = None,
    ) -> None:
        regions = tuple(regions)
        track = track or bool(regions)
        if not regions:
            reject_unused_options({"anchor_point": anchor_point}, "without `regions`")
        if not track:
            reject_unused_options({"track_timeout": track_timeout}, "without tracking; add `track=True`")
        if anchor_point is None:
            anchor_point = "center"
        if blur:
            sampling = replace(sampling, max_detection_interval=MAX_DETECTION_INTERVAL)

        self._yolo = yolo
        self._postprocess_config = None
        tracking = None
        if track or blur:
            tracking = TrackingConfig(
                yolo.score, yolo.class_names, track, regions, blur, anchor_point, track_timeout
            )
            # Tracking and blurring also use detections below the score that is reported.
            self._postprocess_config = yolo.postprocess_config.with_overrides(
                score=tracking.min_detector_score
            )
        settings = {
            **yolo.get_settings(),
            **sampling.settings,
            "track": track,
            "blur": blur,
            "regions": [(region.name, region.points) for region in regions],
            "anchor_point": None if anchor_point == "center" else anchor_point,
            "track_timeout": None if track_timeout is None else float(track_timeout),
        }
        super().__init__(yolo, yolo.annotator, settings, sampling, tracking)

    def predict(self, image: DecodedImage) -> Detections:
        return self._yolo.detect(image, config=self._postprocess_config)

    def predict_many(self, images: Iterable[DecodedImage]) -> Generator[Detections]:
        return self._yolo.detect_many(images, config=self._postprocess_config)

    def predict_concurrently(self, image: DecodedImage) -> Detections:
        return self._yolo.detect_batch([image], config=self._postprocess_config)[0]

    def draw(self, pixels: Pixels, prediction: Prediction) -> Pixels:
        assert isinstance(prediction, Detections)
        return self.annotator.draw(pixels, prediction)
