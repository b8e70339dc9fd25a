"""`OverwritePolicy` and its stored records. tests/test_overwriting.py checks that every command uses it."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from yolo3._util import output_records
from yolo3._util.files import UnwritableError
from yolo3._util.output_records import HEAD_BYTES, OutputOrigin, OutputState, compute_bytes_digest
from yolo3._util.overwriting import (
    DuplicateOutputError,
    ForeignFileError,
    InputOverwriteError,
    LiveOutputError,
    OverwritePolicy,
)

USER_CONTENT = b"written by the user"
RECORD_DIGEST = "f54fe2985f229026"  # of the name "a" and the content b"result"


def remove_extended_attributes(monkeypatch):
    """Simulate Windows or macOS."""
    monkeypatch.delattr(os, "setxattr")
    monkeypatch.delattr(os, "getxattr")


@pytest.fixture(params=["attribute", "manifest"])
def each_store(request, monkeypatch):
    if request.param == "manifest":
        remove_extended_attributes(monkeypatch)


def create_policy(job_id="", **options):
    policy = OverwritePolicy("detect", **options)
    policy.job_id = job_id
    return policy


def is_replaceable(path, command="detect"):
    try:
        OverwritePolicy(command).register_outputs(Path(path))
    except ForeignFileError:
        return False
    return True


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_only_unchanged_outputs_and_placeholders_are_replaceable(each_store):
    for name in ("unchanged", "edited", "renamed"):
        create_policy().write_bytes(Path(name), b"result")
    create_policy().write_bytes(Path("empty-output.txt"), b"")
    Path("edited").write_bytes(b"resulT")
    Path("renamed").rename("kept")
    shutil.copy2("unchanged", "copy")
    Path("from-mktemp").touch()
    Path("no-objects.txt").touch()
    replaceable_names = {path.name for path in Path().iterdir() if is_replaceable(path)}
    assert replaceable_names == {"empty-output.txt", "from-mktemp", "unchanged"}


def test_output_of_another_command_is_not_replaceable(each_store):
    create_policy().write_bytes(Path("a"), b"result")
    assert not is_replaceable("a", command="eval")


def test_file_created_during_write_is_not_replaced():
    with pytest.raises(ForeignFileError), create_policy().atomic_write(Path("a")) as temporary_path:
        temporary_path.write_bytes(b"result")
        Path("a").write_bytes(USER_CONTENT)
    assert read_tree() == {Path("a"): USER_CONTENT}


def test_protected_companion_prevents_entire_group():
    Path("a.bin").write_bytes(USER_CONTENT)
    with pytest.raises(ForeignFileError), create_policy().atomic_write_group(Path("a.xml")) as temporary_path:
        temporary_path.write_bytes(b"graph")
        temporary_path.with_suffix(".bin").write_bytes(b"weights")
    assert read_tree() == {Path("a.bin"): USER_CONTENT}


def test_two_outputs_cannot_share_path():
    with pytest.raises(DuplicateOutputError):
        create_policy().register_outputs(Path("a"), Path("a").absolute())


def test_live_output_is_protected_even_from_overwrite(each_store):
    create_policy().write_bytes(Path("a"), b"result", OutputOrigin(is_live=True))
    with pytest.raises(LiveOutputError):
        create_policy(overwrite=True).require_replaceable(Path("a"))


def test_edited_live_output_is_replaceable_only_with_overwrite(each_store):
    create_policy().write_bytes(Path("a"), b"result", OutputOrigin(is_live=True))
    Path("a").write_bytes(USER_CONTENT)
    assert not is_replaceable("a")
    create_policy(overwrite=True).write_bytes(Path("a"), b"rerun")
    assert Path("a").read_bytes() == b"rerun"


def test_origin_applies_to_one_write():
    policy = create_policy()
    policy.write_bytes(Path("a"), b"result", OutputOrigin("stem", ["key"], is_live=True))
    policy.write_bytes(Path("b"), b"result")
    record = policy.peek_record(Path("b"))
    assert (record.is_live, record.source_stem, record.source_keys) == (False, "", ())


@pytest.mark.parametrize(("overwrite", "expected_read_count"), [(False, 1), (True, 0)])
def test_check_reads_record_once_and_content_only_if_needed(monkeypatch, overwrite, expected_read_count):
    create_policy().write_bytes(Path("a"), b"result")
    calls = []

    def spy_on(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *args, **kwargs: calls.append(name) or function(*args, **kwargs)
        )

    spy_on(os, "getxattr")
    spy_on(output_records, "compute_digest")
    create_policy(overwrite=overwrite).require_replaceable(Path("a"))
    assert calls.count("getxattr") == 1
    assert calls.count("compute_digest") == expected_read_count


def test_streaming_file_is_recognized_by_its_head(each_store):
    head = bytes(HEAD_BYTES)
    Path("a").write_bytes(head + b"appended after the record")
    create_policy().add_record(Path("a"), Path("a"), OutputState.STREAMING, compute_bytes_digest(head))
    assert create_policy().find_own_record(Path("a")).state is OutputState.STREAMING


def test_input_is_recognized_under_another_name():
    Path("a").touch()
    Path("link").symlink_to("a")
    with pytest.raises(InputOverwriteError):
        create_policy(inputs=[Path("a")], overwrite=True).register_outputs(Path("link"))


def test_files_with_inode_zero_are_distinguished(monkeypatch):
    def stat_without_inode(path, **options):
        mode, _, *other_fields = os.stat(path, **options)  # noqa: PTH116
        return os.stat_result([mode, 0, *other_fields])

    Path("input").touch()
    create_policy().write_bytes(Path("output"), b"result")
    monkeypatch.setattr(Path, "stat", stat_without_inode)
    policy = create_policy(inputs=[Path("input")])
    policy.write_bytes(Path("output"), b"rerun")
    assert Path("output").read_bytes() == b"rerun"
    with pytest.raises(InputOverwriteError) as raised:
        policy.register_outputs(Path("input"))
    assert raised.value.path == Path("input")


@pytest.mark.parametrize("name", ["loop", "loop/a.jsonl"])
def test_symlink_loop_is_unwritable(name):
    Path("loop").symlink_to("loop")
    with pytest.raises(UnwritableError) as raised:
        create_policy().register_outputs(Path(name))
    assert raised.value.path == Path(name)


def test_workers_of_one_job_write_concurrently():
    policy = create_policy("job")
    paths = [Path(f"{index}.txt") for index in range(300)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda path: policy.write_text(path, path.name), paths))
    assert read_tree() == {path: path.name.encode() for path in paths}


def test_manifest_does_not_grow_with_reruns(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO3_CACHE", str(tmp_path / "cache"))
    remove_extended_attributes(monkeypatch)
    for run_index in range(500):
        create_policy().write_text(Path("a"), str(run_index))
    [manifest_path] = Path("cache/receipts").iterdir()
    assert len(manifest_path.read_bytes().splitlines()) < 120


def test_nodes_without_extended_attributes_recognize_each_others_files(monkeypatch, tmp_path):
    def create_node_policy(node, *, is_worker=True):
        monkeypatch.setenv("YOLO3_CACHE", str(tmp_path / f"cache-{node}"))
        monkeypatch.setattr("platform.node", lambda: node)
        policy = create_policy()
        if is_worker:
            policy.use_shared_manifests()
        return policy

    remove_extended_attributes(monkeypatch)
    create_node_policy("first").write_bytes(Path("out/a"), b"first")
    second = create_node_policy("second")
    second.write_bytes(Path("out/a"), b"second")
    create_node_policy("first").write_bytes(Path("out/b"), b"first")  # after `second` has read the manifests
    assert second.find_own_record(Path("out/b"))
    head = create_node_policy("head", is_worker=False)
    assert head.find_own_record(Path("out/a"))
    assert head.find_own_record(Path("out/b"))
    Path("out/a").write_bytes(USER_CONTENT)
    assert not head.find_own_record(Path("out/a"))


def test_stored_states():
    assert {state.name: state.value for state in OutputState} == {
        "STREAMING": "growing",
        "UNFINISHED": "unfinished",
        "FINISHED": "finished",
    }


def test_stored_attribute_of_file():
    create_policy("job").write_bytes(Path("a"), b"result", OutputOrigin("stem", ["k1", "k2"], is_live=True))
    expected = f'["detect", "job", "finished", "{RECORD_DIGEST}", true, "stem", ["k1", "k2"]]'
    assert os.getxattr("a", "user.yolo3").decode() == expected


def test_stored_attribute_of_directory():
    with create_policy("job").atomic_write_group(Path("d")) as temporary_path:
        (temporary_path / "x").mkdir(parents=True)
        (temporary_path / "x/y").write_bytes(b"result")
    assert (
        os.getxattr("d", "user.yolo3") == b'["detect", "job", "finished", "3095c3ad474179e7", false, "", []]'
    )


def test_stored_shared_manifest(monkeypatch):
    remove_extended_attributes(monkeypatch)
    monkeypatch.setattr("platform.node", lambda: "node")
    policy = create_policy("job")
    policy.use_shared_manifests()
    policy.write_bytes(Path("a"), b"result")
    expected = f'\n["a", "detect", "job", "finished", "{RECORD_DIGEST}", false, "", []]'
    assert Path(".yolo3-receipts-6c489cbbf8e4c115").read_text() == expected


def test_record_in_first_format_is_recognized():
    Path("a").write_bytes(b"result")
    os.setxattr("a", "user.yolo3", f"detect job finished {RECORD_DIGEST}".encode())
    expected = output_records.OutputRecord("detect", "job", OutputState.FINISHED, RECORD_DIGEST)
    assert create_policy().find_own_record(Path("a")) == expected
