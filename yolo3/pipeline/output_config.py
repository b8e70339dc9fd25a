"""The outputs that the user has requested."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from yolo3._util.files import STDOUT_PATHS
from yolo3.errors import Yolo3Error
from yolo3.pipeline.sinks.table import ANNOTATED_OUTPUT, OUTPUTS, OutputSpec, PathKind

DEFAULT_OUTPUT_PARENT = Path("detections")


class OutputConfig:
    """The validated path of each requested output, by its name in the table of outputs."""

    def __init__(
        self,
        paths: Mapping[str, Path | None],
        *,
        show: bool = True,
        overwrite: bool = False,
        resume: bool = False,
    ) -> None:
        """Ignore the `paths` that are None. `show` allows a window where there is a display."""
        specs = {spec.name: spec for spec in OUTPUTS}
        requested_paths = {specs[name].name: path for name, path in paths.items() if path}
        self.paths = {name: requested_paths[name] for name in specs if name in requested_paths}
        self.specs = [specs[name] for name in self.paths]
        self.show = show
        self.overwrite = overwrite
        self.resume = resume
        for spec in self.specs:
            _validate_path(spec, self.paths[spec.name])
        self._validate_stdout()
        if resume and not self.paths:
            raise Yolo3Error(
                "`resume` needs the outputs of the interrupted run, such as "
                f"`{ANNOTATED_OUTPUT}={DEFAULT_OUTPUT_PARENT}/001`"
            )

    @property
    def stdout_names(self) -> list[str]:
        """Return the names of the outputs that go to standard output."""
        return [name for name, path in self.paths.items() if path in STDOUT_PATHS]

    @property
    def writes_to_stdout(self) -> bool:
        return bool(self.stdout_names)

    def get_excluded_directories(self) -> list[Path]:
        """Return the paths that a search for sources must skip, since they may hold outputs."""
        paths = [self.paths[spec.name] for spec in self.specs if spec.path_kind is not PathKind.FILE]
        return [*paths, DEFAULT_OUTPUT_PARENT]

    def get_directories(self) -> dict[str, Path]:
        """Return the paths of the outputs that are directories, by name."""
        paths = ((spec, self.paths[spec.name]) for spec in self.specs)
        return {spec.name: path for spec, path in paths if _is_directory(spec, path)}

    def get_files(self) -> dict[str, Path]:
        """Return the paths of the outputs that are single files, by name."""
        excluded_names = {*self.get_directories(), *self.stdout_names}
        return {name: path for name, path in self.paths.items() if name not in excluded_names}

    def get_settings(self) -> dict[str, str]:
        """Return the paths that a resumed run must not change. Of a `PathKind.FILE`, only the name counts."""
        paths = ((spec, self.paths[spec.name]) for spec in self.specs)
        return {
            spec.name: path.name if spec.path_kind is PathKind.FILE else str(path)
            for spec, path in paths
            if path not in STDOUT_PATHS
        }

    def with_annotated_output(self, path: Path) -> OutputConfig:
        paths = self.paths | {ANNOTATED_OUTPUT: path}
        return OutputConfig(paths, show=self.show, overwrite=self.overwrite, resume=self.resume)

    def _validate_stdout(self) -> None:
        names = self.stdout_names
        if len(names) > 1:
            raise Yolo3Error(f"{format_option_names(names)} cannot share standard output; give one a file")
        if names and self.resume:
            raise Yolo3Error(
                f"`resume` cannot know which rows reached standard output; give `{names[0]}` a file"
            )


def format_option_names(names: Iterable[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)


def _is_directory(spec: OutputSpec, path: Path) -> bool:
    if spec.path_kind is PathKind.FILE_OR_DIRECTORY:
        return not path.suffix or path.is_dir()
    return spec.path_kind is PathKind.DIRECTORY


def _validate_path(spec: OutputSpec, path: Path) -> None:
    if path in STDOUT_PATHS and not spec.accepts_stdout:
        raise Yolo3Error(f"`{spec.name}` cannot go to standard output; give it a path")
    if spec.path_kind is PathKind.DIRECTORY and path.is_file():
        raise Yolo3Error(f"{path}: this is a file, but `{spec.name}` needs a directory")
    if hint := spec.wrong_suffixes.get(path.suffix.lower()):
        raise Yolo3Error(f"{path}: `{spec.name}` {hint}")
