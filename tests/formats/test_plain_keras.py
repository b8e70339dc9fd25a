"""Files that Keras saved without a spec, and `load_weights` on the models of `tiny_yolo_body`."""

import gzip
import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.commands import ROOT, run_cli, run_subprocess
from tests.support.legacy import KERAS_PREFIXES, SMALL_NETWORK, make_small_graph, write_keras2_file
from yolo3 import YOLO
from yolo3.errors import InvalidFileError
from yolo3.formats import open_model, save_model
from yolo3.formats.body_weights import LayerMismatchError
from yolo3.formats.plain_keras import UnresolvedListError
from yolo3.model import networks, preprocess_true_boxes, tiny_yolo_body, yolo_loss
from yolo3.model.architecture import LayerError
from yolo3.model.layers import Conv
from yolo3.runtime.backend import keras

layers = keras.layers

IMAGES = np.random.default_rng(0).random((2, 64, 96, 3), np.float32)


@pytest.fixture(autouse=True)
def _copy_default_lists(_enter_empty_directory):
    Path("model_data").mkdir()
    for path in (ROOT / "model_data").glob("*_*s.txt"):
        shutil.copy(path, "model_data")


def write_lists(class_count=2):
    """Write six anchors and `class_count` class names, and return the names of the two files."""
    Path("anchors.txt").write_text(",".join(map(str, range(10, 130, 10))))
    Path("classes.txt").write_text("\n".join(f"class {class_id}" for class_id in range(class_count)))
    return "anchors.txt", "classes.txt"


def get_masks(model):
    return [head.mask for head in model.spec.architecture.heads]


def build_tiny_body(class_count, anchors_per_head=3):
    return tiny_yolo_body(keras.Input((None, None, 3)), anchors_per_head, class_count)


def assert_arrays_in_order(model):
    """Assert that each array has the value that `write_keras2_file` gives its position."""
    weights = model.load().weights
    for prefix in KERAS_PREFIXES:
        names = [name for name in model.spec.architecture.weight_shapes if name.startswith(prefix)]
        for number, name in enumerate(names, 1):
            for index, array in enumerate(weights[name]):
                assert array.min() == array.max() == number + index / 8


def assert_same_outputs(network, reference):
    for output, expected in zip(network(IMAGES), reference(IMAGES), strict=True):
        np.testing.assert_allclose(output, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("first_number", "group"), [(1, ""), (76, ""), (0, ""), (1, "model_1")])
def test_weights_only_file_opens_with_any_layer_numbering(first_number, group):
    model = open_model(write_keras2_file(networks.build_yolov3_tiny(), first_number, group))
    architecture = model.spec.architecture
    assert_arrays_in_order(model)
    assert architecture.layers == networks.build_yolov3_tiny().layers
    assert architecture.epsilon == 0.001
    assert model.spec.resize == "letterbox"
    assert architecture.heads[1].mask == (1, 2, 3)


@pytest.mark.parametrize("name", ["yolov3", "yolov3-spp", "darknet53"])
def test_weights_only_file_matches_built_in_network(name):
    architecture = networks.BUILT_IN_NETWORKS[name]()
    assert open_model(write_keras2_file(architecture)).spec.architecture.layers == architecture.layers


def test_weights_only_file_of_unknown_network_is_rejected():
    with pytest.raises(InvalidFileError, match="its 3 convolutions are not those of"):
        open_model(write_keras2_file(SMALL_NETWORK))


@pytest.mark.parametrize("has_loss", [False, True])
def test_full_model_of_any_network_opens(has_loss):
    model = open_model(write_keras2_file(SMALL_NETWORK, config=make_small_graph(has_loss)))
    model_layers = model.spec.architecture.layers
    layer_types = " ".join(type(layer).__name__ for layer in model_layers)
    assert layer_types == "Conv MaxPool Conv Head Route Upsample Route Conv Head"
    assert model_layers[0] == Conv(4, 3, 2, 1)
    assert model_layers[6].sources == (5, 0)
    assert model.spec.class_names[0] == "aeroplane"
    assert_arrays_in_order(model)


def test_unsupported_layer_is_rejected_by_name():
    with pytest.raises(InvalidFileError, match=r"^old\.h5: layer leaky is a Lambda"):
        open_model(write_keras2_file(SMALL_NETWORK, config=make_small_graph(activation_class="Lambda")))


def test_class_count_without_default_list_is_rejected():
    with pytest.raises(UnresolvedListError, match=r"has 2, and no model_data/coco_classes\.txt") as caught:
        open_model(write_keras2_file(networks.build_yolov3_tiny(2)))
    assert caught.value.option == "classes_path"


def test_edited_default_lists_are_used_and_logged(caplog):
    Path("model_data/voc_classes.txt").write_text("cat\ndog\n")
    Path("model_data/tiny_yolo_anchors.txt").write_text(",".join(map(str, range(1, 13))))
    spec = open_model(write_keras2_file(networks.build_yolov3_tiny(2))).spec
    assert spec.class_names == ("cat", "dog")
    np.testing.assert_equal(spec.architecture.heads[1].masked_anchors, [[3, 4], [5, 6], [7, 8]])
    assert "using model_data/voc_classes.txt" in caplog.text


def test_two_matching_default_lists_are_rejected():
    Path("model_data/voc_classes.txt").write_text("cat\ndog\n")
    Path("model_data/coco_classes.txt").write_text("dog\ncat\n")
    with pytest.raises(UnresolvedListError, match=r"coco_classes\.txt and .*voc_classes\.txt"):
        open_model(write_keras2_file(networks.build_yolov3_tiny(2)))


@pytest.mark.slow
@pytest.mark.parametrize("file_type", ["model", "weights"])
def test_file_written_by_keras_yolo3_has_arrays_in_order(shared, file_type):
    compressed = (shared / f"legacy/yolov3-layout-{file_type}.h5.gz").read_bytes()
    Path("yolo.h5").write_bytes(gzip.decompress(compressed))
    model = open_model("yolo.h5")
    assert model.spec.architecture.layers == networks.build_yolov3().layers
    assert_arrays_in_order(model)


def build_fork_networks(head_name="conv2d_head", depthwise=False, nested=False):
    """Return a fork's network, and one with the same layers that gives the heads' logits, coarsest first.

    The fork's has the finer head first, a bias before each batch norm, and a reshape after each head.
    """

    def downsample(x, activation):
        x = layers.Conv2D(8, 3, 2)(layers.ZeroPadding2D(((1, 0), (1, 0)))(x))
        return activation(layers.BatchNormalization()(x))

    def apply_backbone(x):
        fine = downsample(x, layers.ReLU(6.0))
        if depthwise:
            fine = layers.Add()([fine, layers.DepthwiseConv2D(3, padding="same", activation="relu6")(fine)])
        split_channels = layers.Lambda(
            lambda x, groups, group_id: x[..., 4:], (None, None, 4), arguments={"groups": 2, "group_id": 1}
        )
        return fine, layers.MaxPooling2D(2)(downsample(split_channels(fine), layers.LeakyReLU(0.1)))

    image = keras.Input((None, None, 3))
    if nested:
        inner_input = keras.Input((None, None, 3))
        features = keras.Model(inner_input, apply_backbone(inner_input))(image)
    else:
        features = apply_backbone(image)
    logits = [layers.Conv2D(21, 1, name=f"{head_name}_{index}")(x) for index, x in enumerate(features)]
    network = keras.Model(image, [layers.Reshape((-1, 7))(x) for x in logits])

    rng = np.random.default_rng(1)
    for variable in network.weights:
        if len(variable.shape) == 1:  # the variances are so small that a wrong epsilon changes the output
            scale = 1 if "variance" in variable.name else 5
            variable.assign(rng.uniform(0.01, 0.02, variable.shape) * scale)
    return network, keras.Model(image, logits[::-1])


@pytest.mark.parametrize("file_name", ["model.h5", "model.keras"])
@pytest.mark.parametrize(
    ("options", "fine_mask"),
    [
        ({}, (1, 2, 3)),
        ({"head_name": "predict_conv"}, (0, 1, 2)),
        ({"depthwise": True, "nested": True}, (0, 1, 2)),
    ],
)
def test_fork_network_gives_same_outputs_as_in_keras(file_name, options, fine_mask):
    network, logits_network = build_fork_networks(**options)
    network.save(file_name)
    model = open_model(file_name, *write_lists())
    assert get_masks(model) == [(3, 4, 5), fine_mask]
    assert_same_outputs(model.to_keras(), logits_network)


def test_mobilenet_padding_and_shared_layer_give_same_outputs_as_in_keras():
    image = keras.Input((None, None, 3))
    upsample = layers.UpSampling2D(2)
    fine = layers.Conv2D(4, 3, 2, "same")(image)
    coarse = layers.DepthwiseConv2D(3, 2)(layers.ZeroPadding2D(((0, 1), (0, 1)))(fine))
    merged = layers.Concatenate()([upsample(coarse), upsample(layers.Conv2D(4, 1)(coarse)), fine])
    network = keras.Model(image, [layers.Conv2D(21, 1)(x) for x in (coarse, merged)])
    network.save("model.keras")
    assert_same_outputs(open_model("model.keras", *write_lists()).to_keras(), network)


@pytest.mark.parametrize(
    ("name", "fine_mask"),
    [
        ("h5-tiny-mask-012", (0, 1, 2)),
        ("h5-weights-named-heads", (0, 1, 2)),
        ("h5-depthwise", (0, 1, 2)),
        ("h5-nested-models", (0, 1, 2)),
        ("h5-yolov4-tiny", (1, 2, 3)),
    ],
)
def test_fork_file_written_by_keras_2_opens(shared, name, fine_mask):
    directory = shared / "as-found/models" / name
    model = open_model(directory / "m.h5", directory / "anchors.txt", directory / "classes.txt")
    assert get_masks(model) == [(3, 4, 5), fine_mask]
    assert model.load().weights.keys() == model.spec.weight_shapes.keys()


@pytest.fixture
def fork_weights_path():
    """Return a weights-only file whose heads have the names that david8862's fork gives them."""
    path = write_keras2_file(networks.build_yolov3_tiny(2))
    with h5py.File(path, "r+") as file:
        file.move("conv2d_10", "predict_conv_1")
        file.move("conv2d_13", "predict_conv_2")
    return path


def test_fork_head_names_select_even_masks(fork_weights_path):
    model = open_model(fork_weights_path, *write_lists())
    assert get_masks(model) == [(3, 4, 5), (0, 1, 2)]
    assert_arrays_in_order(model)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "using 3,4,5/0,1,2. --masks sets others"), (["--masks", "0,1,2"], "2 masks, of 3 and 3 anchors")],
)
def test_cli_reports_assumed_or_invalid_masks(fork_weights_path, capfd, arguments, message):
    anchors_path, classes_path = write_lists()
    model_arguments = "--model", fork_weights_path, "--anchors", anchors_path, "--classes", classes_path
    assert message in run_cli(capfd, "eval", ".", *model_arguments, *arguments).stderr


def test_masks_override_assumed_masks():
    path = write_keras2_file(networks.build_yolov3_tiny(2))
    assert get_masks(open_model(path, *write_lists(), masks=[[3, 4, 5], [0, 1, 2]])) == [(3, 4, 5), (0, 1, 2)]


def test_mask_out_of_range_is_rejected(square_weights):
    with pytest.raises(LayerError, match="mask has 1, but there are 1 anchors"):
        YOLO(square_weights, masks=[[1]])


def write_average_pooling_model():
    image = keras.Input((64, 64, 3))
    keras.Model(image, layers.Conv2D(21, 1)(layers.AveragePooling2D(2)(image))).save("pooling.keras")
    return "pooling.keras"


def write_dense_model():
    keras.Sequential([keras.Input((64, 64, 3)), layers.Flatten(), layers.Dense(2)]).save("dense.h5")
    return "dense.h5"


def write_unknown_config():
    return write_keras2_file(SMALL_NETWORK, config={"layers": [{"name": "x"}], "output_layers": []})


def write_pytorch_archive():
    with zipfile.ZipFile("torch.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return "torch.pt"


@pytest.mark.parametrize(
    ("write_file", "cause"),
    [
        (write_average_pooling_model, "AveragePooling2D"),
        (write_dense_model, "no convolutions"),
        (write_unknown_config, "unsupported structure"),
        (write_pytorch_archive, "PyTorch"),
    ],
)
def test_intact_unsupported_file_is_not_reported_as_corrupt(write_file, cause):
    path = write_file()
    with pytest.raises(InvalidFileError, match=cause) as caught:
        open_model(path)
    assert caught.type is InvalidFileError
    assert caught.value.location.path == Path(path)


def test_yolo3_model_saved_again_by_keras_is_rejected(square_weights):
    open_model(square_weights).to_keras().save("model.keras")
    with pytest.raises(InvalidFileError, match="use the file that yolo3 wrote"):
        open_model("model.keras")


@pytest.fixture(scope="module")
def trained_networks():
    """Return a body, and the model with a loss layer that trained it, as in keras-yolo3's train.py."""
    anchors = np.arange(10, 130, 10).reshape(6, 2)
    body = tiny_yolo_body(keras.Input((64, 96, 3), name="image"), 3, 2)
    targets = preprocess_true_boxes(np.array([[[8, 8, 40, 40, 1]]] * 2), (64, 96), anchors, 2)
    target_inputs = [keras.Input(target.shape[1:]) for target in targets]

    def compute_loss(tensors):
        return keras.ops.reshape(yolo_loss(tensors, anchors, 2), (1, 1)) * keras.ops.ones((2, 1))

    loss = layers.Lambda(compute_loss, (1,))([*body.output, *target_inputs])
    loss_model = keras.Model([body.input, *target_inputs], loss)
    loss_model.compile("adam", lambda _, y_pred: y_pred)
    loss_model.fit([IMAGES, *targets], np.zeros((2, 1)), verbose=0)
    return {"body": body, "loss model": loss_model}


@pytest.mark.parametrize("file_name", ["model.keras", "model.h5", "model.weights.h5"])
@pytest.mark.parametrize("network_name", ["body", "loss model"])
def test_body_trained_with_fit_opens(trained_networks, file_name, network_name):
    network = trained_networks[network_name]
    if file_name.endswith(".weights.h5"):
        network.save_weights(file_name)
    else:
        network.save(file_name)
    assert_same_outputs(open_model(file_name, *write_lists()).to_keras(), trained_networks["body"])


def test_body_with_two_anchors_per_head_opens():
    build_tiny_body(4, anchors_per_head=2).save_weights("model.weights.h5")
    anchors_path, classes_path = write_lists(4)
    Path(anchors_path).write_text("1,1, 2,2, 3,3, 4,4")
    assert get_masks(open_model("model.weights.h5", anchors_path, classes_path)) == [(2, 3), (0, 1)]


@pytest.mark.parametrize("is_converted", [False, True])
def test_load_weights_skips_mismatched_heads_only_on_request(is_converted):
    path = write_keras2_file(networks.build_yolov3_tiny())
    if is_converted:
        save_model(open_model(path), "converted.h5")
        path = "converted.h5"
    body = build_tiny_body(2)
    with pytest.raises(LayerMismatchError) as caught:
        body.load_weights(path, by_name=True)
    assert caught.value.layer_names == ["conv_15", "conv_22"]

    body.load_weights(path, by_name=True, skip_mismatch=True)
    loaded_layers = [layer for layer in body.layers if layer.weights and layer.get_weights()[0].min() >= 1]
    assert sum(len(layer.weights) for layer in loaded_layers) == 55
    expected = open_model(path).load().weights["norm_21"]
    np.testing.assert_equal(body.get_layer("norm_21").get_weights(), expected)


def test_keras_yolo3_weights_keep_their_outputs_in_body_and_its_saved_copies(shared):
    Path("old.h5").write_bytes(gzip.decompress((shared / "legacy/bccd-tiny.h5.gz").read_bytes()))
    lists = write_lists(3)
    body = build_tiny_body(3)
    body.load_weights("old.h5", by_name=True, skip_mismatch=True)
    assert_same_outputs(body, open_model("old.h5", *lists).to_keras())

    body.save_weights("model.weights.h5")
    body.save("model.keras")
    reloaded_body = build_tiny_body(3)
    reloaded_body.load_weights("model.weights.h5")
    assert_same_outputs(reloaded_body, body)
    for file_name in ("model.weights.h5", "model.keras"):
        assert_same_outputs(open_model(file_name, *lists).to_keras(), body)


def test_freezing_all_but_last_two_layers_leaves_heads_trainable():
    body = build_tiny_body(2)
    for layer in body.layers[:-2]:
        layer.trainable = False
    assert [variable.shape[-1] for variable in body.trainable_weights] == [21] * 4


def test_keras_yolo3_imports_work():
    script = "from yolo import YOLO, detect_video; from yolo3.utils import letterbox_image"
    assert run_subprocess(sys.executable, "-c", script).status == 0
