"""Classify every pixel of images and videos, with a model from train --task segment."""

import argparse

from yolo3.cli import arguments, models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="as for detect")
    parser.add_argument("--model", required=True, help="a trained or exported FCN")
    arguments.add_engine_arguments(parser)
    arguments.add_pipeline_arguments(parser, "segment")


def run(args: argparse.Namespace) -> int:
    from yolo3.cli.pipeline_command import PipelineCommand
    from yolo3.cli.reporters import MaskFormatter
    from yolo3.fcn.processor import SegmentationProcessor
    from yolo3.formats import open_model

    command = PipelineCommand("segment", args, show_window=not args.no_show)
    sources = command.find_sources(*args.sources)
    if not sources:
        return 1
    model = open_model(args.model)
    segmenter = models.create_segmenter(args, model)
    models.print_engine("Segmenting", model, segmenter)
    return command.run(SegmentationProcessor(segmenter), MaskFormatter(segmenter.class_names), sources)
