"""The steps that `detect` and `segment` share: find the sources, and run the pipeline on them."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING

from yolo3.cli import arguments, console
from yolo3.cli.reporters import ConsoleReporter, PredictionFormatter
from yolo3.errors import Yolo3Error
from yolo3.pipeline.output_config import OutputConfig
from yolo3.pipeline.processor import Processor
from yolo3.pipeline.runner import run_pipeline
from yolo3.pipeline.sources import Source, SourceFinder

if TYPE_CHECKING:
    from yolo3.pipeline.ray_executor import RayConfig


class PipelineCommand:
    """Prints an error for each source that cannot be found or read, and continues with the others."""

    def __init__(self, verb_name: str, args: argparse.Namespace, *, show_window: bool) -> None:
        self._output_config = OutputConfig(
            arguments.resolve_pipeline_outputs(args, verb_name),
            show=show_window,
            overwrite=args.overwrite,
            resume=args.resume,
        )
        self._finder = SourceFinder(self._output_config.get_excluded_directories(), args.trust_certificate)
        self._has_missing_sources = False

    def find_sources(self, *names: str) -> list[Source]:
        sources = []
        for name in names:
            try:
                sources += self._finder.find(name)
            except Yolo3Error as error:
                self._has_missing_sources = True
                console.print_error(error)
        return sources

    def run(
        self,
        processor: Processor,
        formatter: PredictionFormatter,
        sources: list[Source],
        later_names: Iterable[str] = (),
        ray_config: RayConfig | None = None,
    ) -> int:
        """Process `sources`, then each of `later_names` as it arrives, and return the exit status."""
        with console.show_progress("Progress", "files") as update_progress:
            reporter = ConsoleReporter(
                formatter, sources, update_progress, has_rows_on_stdout=self._output_config.writes_to_stdout
            )
            run_pipeline(
                processor,
                sources,
                self._output_config,
                reporter,
                later_sources=map(self.find_sources, later_names),
                has_missing_sources=self._has_missing_sources,
                ray_config=ray_config,
            )
        return 1 if self._has_missing_sources or reporter.has_errors else 0
