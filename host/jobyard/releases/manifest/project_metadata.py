"""A package's metadata, from pyproject.toml or a script's PEP 723 block."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jobyard.model.errors import KeyPath, Refused
from jobyard.model.host_limits import MIB
from jobyard.model.names import normalise_name
from jobyard.model.tables import fold_keys
from jobyard.model.toml_files import TomlFile, decode_text
from jobyard.releases.archives.ignored_files import why_ignored
from jobyard.releases.manifest.modules import Module, list_modules
from jobyard.releases.manifest.requirements import clean_dependency, read_requirements, read_text

T = TypeVar("T")

PYPROJECT = "pyproject.toml"
JOBYARD_TABLE = ("tool", "jobyard")
_REQUIREMENTS = "requirements.txt"
_KINDS: dict[type, str] = {str: "text in quotes", list: 'a list, like ["a", "b"]', dict: "a table"}
_VERSION = re.compile(rb"""^__version__\b[^=\n]{0,20}= *["']([\w.+!-]{1,64})["']""", re.MULTILINE)
_BLOCK_START = re.compile(r"\s*#\s*///\s*script\s*", re.IGNORECASE)
_BLOCK_END = re.compile(r"\s*#\s*///\s*")


@dataclass(frozen=True)
class ProjectMetadata:
    root: Path
    file: TomlFile
    tables: dict[str, Any]

    @contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Adds this file's name, and the line of the key at `path`, to an error."""
        try:
            yield
        except Refused as error:
            raise self.file.locate(error, path) from None

    def get(self, kind: type[T], *path: str) -> T | None:
        value: Any = self.tables
        for depth, key in enumerate(path):
            with self.at(*path[:depth]):
                value = fold_keys(value).get(key)
            if value is None:
                return None
            expected = kind if depth == len(path) - 1 else dict
            if not isinstance(value, expected):
                raise self.file.locate(Refused(f"{key} must be {_KINDS[expected]}"), path[: depth + 1])
        found: T = value
        return found

    def _text_field(self, key: str) -> tuple[str, KeyPath]:
        for path in [("project", key), ("tool", "poetry", key), (key,)]:
            if text := (self.get(str, *path) or "").strip():
                return text, path
        return "", ()

    @property
    def name(self) -> str | None:
        name, path = self._text_field("name")
        with self.at(*path):
            return normalise_name(name.replace(".", "-")) if name else None

    @property
    def version(self) -> str | None:
        version, path = self._text_field("version")
        with self.at(*path):
            if version:
                return clean_version(version)
        return self._dynamic_version() if "version" in (self.get(list, "project", "dynamic") or []) else None

    @property
    def description(self) -> str:
        return self._text_field("description")[0]

    def _dynamic_version(self) -> str | None:
        """Build tools run code to find it. Here it is read from a plain `__version__ = "1.2"`."""
        for module in sorted(list_modules(self.root), key=lambda module: module.name.count(".")):
            if found := _VERSION.search(module.head()):
                return found[1].decode()
        return None

    @property
    def dependencies(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._listed_dependencies() or self._dependencies_in_files()))

    def _listed_dependencies(self) -> list[str]:
        listed: list[str] = []
        for path in [("project", "dependencies"), ("dependencies",)]:
            entries = self.get(list, *path) or []
            with self.at(*path):
                if not all(isinstance(entry, str) for entry in entries):
                    raise Refused('each dependency must be text, like "openpyxl>=3.1"')
                listed += map(clean_dependency, entries)
        return listed

    def _dependencies_in_files(self) -> list[str]:
        dynamic = self.get(dict, "tool", "setuptools", "dynamic", "dependencies") or {}
        named = dynamic.get("file") or _requirements_file(self.root) or []
        poetry = ("tool", "poetry", "dependencies")
        if not named and set(self.get(dict, *poetry) or {}) - {"python", "jobyard"}:
            problem = f"Poetry's own list is not read; use dependencies under [project], or {_REQUIREMENTS}"
            raise self.file.locate(Refused(problem), poetry)
        seen: set[Path] = set()
        names = dict.fromkeys(map(str, named if isinstance(named, list) else [named]))
        return [entry for name in names for entry in read_requirements(self.root, name, seen)]

    def check(self) -> None:
        """Other tools share these tables, so only a likely typo of one of our keys is an error."""
        self._check_spelling((), "tool", "project", "dependencies")
        self._check_spelling(("tool",), "jobyard")
        self._check_spelling(("project",), "name", "version", "description", "dependencies")
        for key, place in [("jobyard", "[tool.jobyard]"), ("jobs", "[tool.jobyard.jobs.NAME]")]:
            if key in fold_keys(self.tables):
                raise self.file.locate(Refused(f"[{key}] is not read; write {place}"), (key,))
        self._check_python("project", "requires_python")
        self._check_python("requires_python")

    def _check_spelling(self, path: tuple[str, ...], *known: str) -> None:
        table = self.get(dict, *path) or {}
        with self.at(*path):
            written = fold_keys(table)
            for key in known:
                if key not in written and (close := get_close_matches(key, written, n=1, cutoff=0.8)):
                    raise Refused(f'unknown key "{close[0]}"; did you mean "{key}"?', path=(close[0],))

    def _check_python(self, *path: str) -> None:
        wanted, running = self.get(str, *path) or "", platform.python_version().rstrip("+")
        with self.at(*path):
            try:
                fits = SpecifierSet(wanted).contains(running, prereleases=True)
            except (InvalidSpecifier, ValueError):
                raise Refused('requires-python is not a range of versions; write it like ">=3.11"') from None
            if not fits:
                raise Refused(
                    f"the plugin needs Python {wanted[:100]}, but jobyard runs on {running}; "
                    "widen requires-python, or run jobyard on that Python"
                )


def clean_version(text: str) -> str:
    version = text.strip()
    if not re.fullmatch(r"\w[\w.+!~ -]{0,63}", version):
        raise Refused(f'{text[:70]!r} cannot be a version; write it like "1.2.0", in at most 64 characters')
    return version


def read_project(root: Path) -> ProjectMetadata:
    file = _manifest_file(root)
    return ProjectMetadata(root, file, file.load())


def _manifest_file(root: Path) -> TomlFile:
    if not (root / PYPROJECT).is_file():
        if block := _script_block(root):
            return block
        _refuse_misplaced_manifest(root)
        return TomlFile(PYPROJECT, "")
    file = TomlFile(PYPROJECT, read_text(root, PYPROJECT))
    if (
        not _has_jobyard_table(file.text)
        and (block := _script_block(root))
        and _has_jobyard_table(block.text)
    ):
        raise Refused(f"the block in {block.name} is not read beside a {PYPROJECT}; move its tables there")
    return file


def _has_jobyard_table(text: str) -> bool:
    return "tool.jobyard" in text.lower()


def _refuse_misplaced_manifest(root: Path) -> None:
    """Otherwise its schedules would be ignored silently."""
    for path in sorted([*root.glob("*"), *root.glob(f"*/{PYPROJECT}")]):
        if path.name.lower() in (PYPROJECT, f"{PYPROJECT}.txt") and path.is_file():
            name = path.relative_to(root).as_posix()
            if _has_jobyard_table(read_text(root, name)):
                raise Refused(f"{name} is not read; the manifest must be {PYPROJECT}, at the package's top")


def _requirements_file(root: Path) -> str | None:
    """At the top, or inside the Python package if that is all there is."""
    tops = [path for path in root.iterdir() if not why_ignored(path.name)]
    files = tops[0].iterdir() if len(tops) == 1 and tops[0].is_dir() else tops
    return next((p.relative_to(root).as_posix() for p in files if p.name.lower() == _REQUIREMENTS), None)


def _script_block(root: Path) -> TomlFile | None:
    modules = list_modules(root)
    blocks = [block for module in modules if "." not in module.name and (block := _block_of(module))]
    if len(modules) > 1:  # a helper script's block does not describe the plugin
        blocks = [block for block in blocks if _has_jobyard_table(block.text)]
    if len(blocks) > 1:
        raise Refused(f"{blocks[0].name} and {blocks[1].name} both declare jobs; move them to {PYPROJECT}")
    return blocks[0] if blocks else None


def _block_of(module: Module) -> TomlFile | None:
    source = module.head()[:MIB]
    lines = decode_text(source).split("\n") if b"///" in source else []
    starts = [number for number, line in enumerate(lines, start=1) if _BLOCK_START.fullmatch(line)]
    if not starts:
        return None
    # Blank lines in front keep the script's own line numbers.
    content, end = [""] * starts[0], None
    for line in lines[starts[0] :]:
        if line.strip()[:1] not in ("#", "") or (end and not line.strip()):
            break
        if _BLOCK_END.fullmatch(line):
            end = len(content)
        content.append(line.lstrip().removeprefix("#").removeprefix(" "))
    if end is None:
        raise Refused(f'{module.shown}, line {starts[0]}: this block never ends; close it with "# ///"')
    return TomlFile(module.shown, "\n".join(content[:end]))
