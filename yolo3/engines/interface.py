"""The base class of all engines."""

from collections.abc import Sequence

from yolo3.arrays import Floats, Pixels, SizeHW
from yolo3.decode import Candidates, Head


class Engine:
    """Runs a network on batches of images. It is thread-safe.

    A call with `throughput` optimizes for many concurrent calls, at the cost of each call's latency.
    """

    name: str
    precision: str
    batch_size: int  # the number of images in a call that keeps the hardware busy
    concurrency: int  # the number of concurrent calls that keeps the hardware busy

    def run(self, images: Pixels, *, throughput: bool = False) -> list[Floats]:
        """Return each head's (B, H, W, A * (5 + C)) logits for (B, height, width, channels) `images`."""
        raise NotImplementedError

    def accepts_shape(self, input_hw: SizeHW) -> bool:
        """Return False if padding an image to the full input size is cheaper than running at `input_hw`."""
        return True

    def find_candidates(
        self, images: Pixels, heads: Sequence[Head], threshold: float, *, throughput: bool = False
    ) -> list[list[Candidates]]:
        """Return, for each image and head, a superset of the anchors whose score can reach `threshold`."""
        batch_outputs = self.run(images, throughput=throughput)
        return [
            [
                Candidates.from_output(output, head, threshold)
                for output, head in zip(image_outputs, heads, strict=True)
            ]
            for image_outputs in zip(*batch_outputs, strict=True)
        ]
