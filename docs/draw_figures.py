"""Draw the manual's figures from generated scenes: python docs/draw_figures.py

It trains five small models, in about 14 minutes on 2 cores, and keeps them in benchmarks/.work.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo3 import YOLO, Detections
from yolo3.boxes import box_iou
from yolo3.demo import files as demo_files
from yolo3.demo import scenes
from yolo3.dense_anchors.drawing import draw_priors
from yolo3.evaluation import evaluate
from yolo3.fcn import Segmenter
from yolo3.media.charts import draw_image_grid, write_figure
from yolo3.media.drawing import Annotator
from yolo3.training import Job, Recipe, Training

IMAGES, WORK = Path(__file__).parent / "images", Path(__file__).parents[1] / "benchmarks/.work/figures"


def train_once(name: str, job: Job) -> Path:
    return best if (best := WORK / name / "best.keras").exists() else Training.start(job, best.parent).run()


def save_panels(name: str, *panels: tuple[str, np.ndarray]) -> None:
    with write_figure(IMAGES / name) as figure:
        draw_image_grid(figure, panels, column_count=3)


def draw_front_page(job: Job) -> None:
    yolo, rng = YOLO(train_once("front-page", job), score=0.5), np.random.default_rng(8)
    images = [
        scenes.draw_shapes(scenes.generate_background(rng), scenes.generate_shapes(rng, n)) for n in (3, 5, 4)
    ]
    save_panels("detections.jpg", *(("", np.asarray(yolo.detect_image(image))) for image in images))


def draw_overlaps(background: np.ndarray) -> None:
    star = scenes.SceneShape(3, np.array([150, 140]), 70, 0.3, (250, 220, 90))
    panels = []
    for shift in (10, 34, 80):
        boxes = np.stack([star.xyxy, star.xyxy + np.float32([1, 0.5] * 2) * shift])
        detections = Detections.from_ground_truth(boxes, np.arange(2), ("truth", "guess"))
        drawn = Annotator().draw(scenes.draw_shapes(background, [star]), detections, show_scores=False)
        panels.append((f"IoU {box_iou(boxes[:1], boxes[1:]).item():.2f}", drawn))
    save_panels("iou.jpg", *panels)


def draw_precision_recall(yolo: YOLO, data: Path) -> None:
    curve = evaluate(yolo, data).overall_curve
    with write_figure(IMAGES / "precision-recall.png") as figure:
        figure.set_size_inches(5.5, 3.6)
        axes = figure.add_subplot(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.05))
        envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
        axes.fill_between(curve.recall, envelope, alpha=0.2, label=f"AP = {curve.voc_ap:.2f}")
        axes.plot(curve.recall, curve.precision)
        for score in (0.5, 0.3):
            point = tuple(curve.compute_metrics(score)[key] for key in ("recall", "precision"))
            axes.plot(*point, "ko")
            axes.annotate(f"score {score}", point, (-58, -20), textcoords="offset points")
        axes.legend(loc="lower left")


def main() -> None:
    rng = np.random.default_rng(5)
    background, shapes = scenes.generate_background(rng), scenes.generate_shapes(rng, 7)
    image = scenes.draw_shapes(background, shapes)
    train_data = demo_files.write_scenes(WORK, "train", 3000, np.random.default_rng(0))
    test_data = demo_files.write_scenes(WORK, "fresh", 150, rng)
    (cfg := WORK / "small.cfg").write_text(demo_files.create_small_cfg())

    draw_overlaps(background)
    draw_front_page(Job(train_data, model=cfg, from_scratch=True, recipe=Recipe(epochs=6, lr=0.004)))
    save_panels("dense-anchors.jpg", ("", draw_priors(image, (192, 144), (0.6, 0.35, 0.15), (1, 2, 0.5))))
    # Trained only briefly, so that it has errors to show.
    small = YOLO(
        train_once("small", Job(train_data, model=cfg, from_scratch=True, recipe=Recipe(epochs=2, lr=0.004)))
    )
    draw_precision_recall(small, test_data)
    before, after = (YOLO(small.model, iou=iou, agnostic_nms=True).detect(image) for iou in (1, 0.45))
    save_panels(
        "nms.jpg", ("Before NMS", Annotator().draw(image, before)), ("After", Annotator().draw(image, after))
    )

    first = Job(train_data, model="yolov1", width=0.125, recipe=Recipe(size_hw=(256, 256), batch=16))
    save_panels("yolov1.jpg", ("", np.asarray(YOLO(train_once("yolov1", first)).detect_image(image))))

    mask_data = demo_files.write_masked_scenes(WORK / "masked", 200, rng)
    recipe = Recipe(size_hw=(192, 192), epochs=12)
    job, panels = Job(mask_data, model="yolov3-tiny", from_scratch=True, task="segment", recipe=recipe), []
    for decoder in ("fcn32s", "fcn8s"):
        segmenter = Segmenter(train_once(decoder, replace(job, decoder=decoder)))
        panels.append((decoder, np.asarray(segmenter.segment_image(image))))
    save_panels("fcn.jpg", ("Truth", segmenter.draw_mask(image, scenes.draw_class_mask(shapes))), *panels)


if __name__ == "__main__":
    main()
