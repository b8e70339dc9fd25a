"""The pipeline in Python: `detect_video` writes outputs, and `detect_frames` yields each frame."""

from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path

from yolo3._util.files import PathLike
from yolo3.arrays import Pixels
from yolo3.detector import YOLO
from yolo3.errors import Yolo3Error
from yolo3.media.sampling import Sampling
from yolo3.pipeline.frames import generate_video_results
from yolo3.pipeline.listener import PipelineListener
from yolo3.pipeline.output_config import OutputConfig
from yolo3.pipeline.processor import DetectionProcessor, Processor
from yolo3.pipeline.results import OpenSource, Result
from yolo3.pipeline.runner import run_pipeline
from yolo3.pipeline.sources import Source, SourceFinder
from yolo3.tracking.counting import AnchorPoint
from yolo3.tracking.regions import Line, Zone
from yolo3.tracking.session import TrackingTotals


def detect_video(
    yolo: YOLO,
    video_path: PathLike | int | Sequence[PathLike | int],
    output_path: PathLike | None = None,
    *,
    json_path: PathLike | None = None,
    csv_path: PathLike | None = None,
    events_path: PathLike | None = None,
    show: bool = True,
    track: bool = False,
    regions: Sequence[Line | Zone] = (),
    anchor_point: AnchorPoint | None = None,
    track_timeout: float | None = None,
    blur: bool = False,
    every: int = 1,
    start: float = 0,
    end: float | None = None,
    skip_still: bool = False,
    overwrite: bool = False,
    resume: bool = False,
    trusted_certificates: Sequence[PathLike] = (),
) -> Counter[str]:
    """Detect objects in video files, streams or cameras, and write the outputs that `yolo3 detect` would.

    Return the number of distinct track ids in the rows, by class name and summed over the sources. The error
    of a source that cannot be read is raised at the end, so that the outputs keep what could be read.
    """
    paths = {"output": output_path, "json": json_path, "csv": csv_path, "events": events_path}
    output_config = OutputConfig(
        {name: Path(path).expanduser() for name, path in paths.items() if path},
        show=show,
        overwrite=overwrite,
        resume=resume,
    )
    finder = SourceFinder(output_config.get_excluded_directories(), trusted_certificates)
    arguments = (
        video_path if isinstance(video_path, Sequence) and not isinstance(video_path, str) else [video_path]
    )
    sources = [source for argument in arguments for source in finder.find(argument)]
    processor = DetectionProcessor(
        yolo,
        Sampling(every, start, end, skip_still),
        track=track,
        regions=regions,
        blur=blur,
        anchor_point=anchor_point,
        track_timeout=track_timeout,
    )
    listener = _CollectingListener()
    run_pipeline(processor, sources, output_config, listener)
    if len(listener.errors) == 1:
        raise listener.errors[0]
    if listener.errors:
        raise Yolo3Error("\n".join(map(str, listener.errors)))
    return listener.track_counts


class _CollectingListener(PipelineListener):
    def __init__(self) -> None:
        self.track_counts: Counter[str] = Counter()
        self.errors: list[Yolo3Error] = []

    def on_totals(self, totals: TrackingTotals) -> None:
        self.track_counts.update(totals.track_counts)

    def on_rows(self, text: str) -> None:
        # The caller has named standard output as an output's path.
        print(text, end="", flush=True)  # noqa: T201

    def on_error(self, error: Yolo3Error) -> None:
        self.errors.append(error)


class DetectedFrame:
    """A frame with its `index`, its `time` in seconds, its `detections`, and if it is live its `clock`."""

    def __init__(self, result: Result) -> None:
        assert result.frame
        self.index = result.frame.index
        self.time = float(result.frame.time)
        self.clock = datetime.fromtimestamp(result.frame.clock).astimezone() if result.frame.clock else None
        self.detections = result.detections
        self._result = result

    def __repr__(self) -> str:
        return f"<frame {self.index} at {self.time:.3f} s, with {len(self.detections)} detections>"

    @property
    def pixels(self) -> Pixels:
        """Return the upright RGB frame at full size. A large frame is converted only on this request."""
        return self._result.pixels


def detect_frames(
    yolo: YOLO,
    source: PathLike | int,
    *,
    track: bool = False,
    track_timeout: float | None = None,
    every: int = 1,
    start: float = 0,
    end: float | None = None,
    skip_still: bool = False,
    trusted_certificates: Sequence[PathLike] = (),
) -> Generator[DetectedFrame]:
    """Yield the frames of a video file, a stream or a camera. `source` is closed when the loop ends."""
    sampling = Sampling(every, start, end, skip_still)
    processor = DetectionProcessor(yolo, sampling, track=track, track_timeout=track_timeout)
    sources = SourceFinder(trusted_certificates=trusted_certificates).find(source)
    if len(sources) > 1 or sources[0].is_image:
        raise Yolo3Error(f"{source}: not one video; for images, use detect or detect_many")
    return _generate_frames(sources[0], processor)


def _generate_frames(source: Source, processor: Processor) -> Generator[DetectedFrame]:
    session = processor.create_session(source.name)
    with (
        closing(source.open_video(processor.get_read_options())) as video,
        closing(generate_video_results(OpenSource.from_source(source, video), processor, session)) as results,
    ):
        yield from map(DetectedFrame, results)
