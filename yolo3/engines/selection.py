"""Selection of the engine and the precision for this machine."""

from yolo3.engines.interface import Engine
from yolo3.errors import InvalidOptionError, reject_unused_options
from yolo3.formats import ExternalGraph
from yolo3.model.base import AbstractModel
from yolo3.options import ENGINES, PRECISIONS
from yolo3.runtime import cuda, devices
from yolo3.runtime.cpu import has_avx512


def open_engine(
    model: AbstractModel,
    name: str = "auto",
    precision: str = "auto",
    gpu_num: int = 1,
    threads: int | None = None,
) -> Engine:
    """Return the engine `name` for `model`. "auto" is Keras if there is a GPU, and otherwise OpenVINO."""
    _validate_engine_options(name, precision, gpu_num, threads)
    if gpu_num > 1:
        devices.select_jax_backend()
    if _should_use_keras(model, name, gpu_num):
        from yolo3.engines.keras_engine import KerasEngine

        return KerasEngine.open(model, precision, gpu_num)
    from yolo3.engines.openvino_engine import OpenVinoEngine

    return OpenVinoEngine(model, precision, threads)


def get_training_precisions(gpu_num: int) -> list[str]:
    """Return the precisions in which this machine trains efficiently, with the default first."""
    if gpu_num and cuda.count_gpus():
        return ["f16", "bf16", "f32"]
    from yolo3.runtime.openvino import create_core, get_cpu_precisions

    # Some laptops have bf16 on AVX2, where oneDNN has no gradient kernels for it.
    return ["bf16", "f32"] if has_avx512() and "bf16" in get_cpu_precisions(create_core()) else ["f32"]


def resolve_training_precision(precision: str, gpu_num: int) -> str:
    """Return `precision`, or for "auto" this machine's default for training."""
    _require_choice("precision", precision, PRECISIONS)
    return get_training_precisions(gpu_num)[0] if precision == "auto" else precision


def _validate_engine_options(name: str, precision: str, gpu_num: int, threads: int | None) -> None:
    _require_choice("engine", name, ENGINES)
    _require_choice("precision", precision, PRECISIONS)
    if gpu_num < 0 or (gpu_num > 1 and name == "openvino"):
        raise InvalidOptionError("gpu_num", gpu_num, "0 for the CPU, 1, or more with the keras engine")
    if threads is not None and threads < 1:
        raise InvalidOptionError("threads", threads, "1 or more")
    if name == "keras" or gpu_num > 1:
        reject_unused_options({"threads": threads}, "with the keras engine: it limits only openvino")


def _should_use_keras(model: AbstractModel, name: str, gpu_num: int) -> bool:
    if name == "keras" or gpu_num > 1:
        return True
    return name == "auto" and gpu_num > 0 and not isinstance(model, ExternalGraph) and cuda.count_gpus() > 0


def _require_choice(option_name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidOptionError(option_name, value, f"one of {', '.join(choices)}")
