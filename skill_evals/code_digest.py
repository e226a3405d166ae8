"""A hash of the code that some definitions use, which nobody has to remember to raise.

Our own code counts by top-level definition, without comments, docstrings or layout. A plug-in may
do anything on import, or read its docstrings, so its files count whole, but for comments and
layout, and so do the data files that it names. Installed libraries do not count.
Where in doubt, more is hashed.
"""

import ast
import hashlib
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import msgspec

from skill_evals.records import digest, encode

_OURS = "skill_evals"
_OUR_MODULE = re.compile(rf"{_OURS}(\.\w+)+")
# With one of these, code can reach a neighbouring file that it does not import.
_REACHES_FILES = {"__file__", "__path__", "__import__", "import_module", "resources", "runpy"}
# Any other decorator may register what it is given, which then runs without being named.
_PLAIN_DECORATORS = {"cache", "lru_cache", "contextmanager", "dataclass", "runtime_checkable"}
_PATH = re.compile(r"(\.{1,2}/)*[.*]{0,2}\w[\w./ -]{0,60}")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _Part(NamedTuple):
    """A top-level statement, or one name that a module imports."""

    # What it defines. With no names, it counts whenever anything in its module does.
    names: tuple[str, ...]
    text: str
    # Dotted names, in full.
    uses: tuple[str, ...]
    is_import: bool = False
    # Patterns for the files beside it that it may run.
    neighbours: tuple[str, ...] = ()
    # A plug-in's strings that could name its data.
    paths: tuple[str, ...] = ()


def definitions_of(kind: type, base: type) -> Iterator[str]:
    """Roots for a class, which may extend one from another plug-in."""
    for one in kind.__mro__:
        if issubclass(one, base):
            yield f"{one.__module__}.{one.__qualname__.partition('.')[0]}"


@cache
def source_digest(*roots: str, without: tuple[str, ...] = ()) -> str:
    """`roots` and `without` are dotted names of modules or of their top-level definitions."""
    release = _release_at_first()
    if not all(map(_is_ours, roots)):
        return _followed(roots, without)
    # Following the names is an eighth of a rerun, and from ours they lead only to our own files.
    kept = _cache_folder() / digest(release, roots, without)
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(kept.read_bytes(), type=str)
    found = _followed(roots, without)
    if _release() == release:
        _keep(kept, found)
    return found


def _release() -> str:
    """A hash of all our source files as they are now."""
    total = hashlib.sha256()
    for root in _folders(_OURS):
        for folder, inside, names in os.walk(root):
            inside[:] = sorted(set(inside) - {"__pycache__"})
            for path in sorted(f"{folder}/{name}" for name in names if name.endswith(".py")):
                with suppress(OSError), io.FileIO(path) as file:
                    total.update(b"%b\0%b\0" % (os.fsencode(path), file.readall()))
    return total.hexdigest()


_release_at_first = cache(_release)


def _followed(roots: tuple[str, ...], without: tuple[str, ...]) -> str:
    packages = {root.partition(".")[0] for root in roots}
    reached: dict[str, set[int]] = {}
    beside: dict[str, list[str]] = {}
    seen, due = set(roots), list(roots)
    skipped = tuple(f"{name}." for name in without)
    while due:
        name = due.pop()
        if f"{name}.".startswith(skipped) or not (found := _find(name, name in roots)):
            continue
        module, file, rest = found
        parts, taken = _parts(module, file), reached.setdefault(module, set())
        named = _places(module, file).get(rest[0], []) if rest and _is_ours(module) else []
        if name in roots and rest and _is_ours(module) and not named:
            raise LookupError(f"{name} is not defined")
        more: list[str] = []
        if not (taken or _is_ours(module)):
            more += _rest_of_package(module, file)
            beside |= {f"{module}:{path}": [held] for path, held in _data(file.parent, parts)}
        for place in (*named, *_places(module, file).get("", ())) if named else range(len(parts)):
            part = parts[place]
            if named and part.is_import:
                more += (".".join((use, *rest[1:])) for use in part.uses)
            elif place not in taken:
                more += part.uses
                for other in (f for glob in part.neighbours for f in file.parent.glob(glob)):
                    beside[f"{module}/{other.name}"] = [p.text for p in _parts(module, other)]
            taken.add(place)
        for use in set(more) - seen:
            top = use.partition(".")[0]
            if top == _OURS or (not _is_ours(module) and (top in packages or _is_local(top))):
                seen.add(use)
                due.append(use)
    texts = {
        module: [_parts(module, source)[place].text for place in sorted(places)]
        for module, places in reached.items()
        if (source := _file(module))
    }
    return digest(texts, beside)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == _OURS


def _find(name: str, is_root: bool) -> tuple[str, Path, list[str]] | None:
    """The module that a dotted name leads into, its file, and the rest of the name."""
    words = name.split(".")
    for end in range(len(words), 0, -1):
        if file := _file(module := ".".join(words[:end])):
            return module, file, words[end:]
    if is_root:
        raise LookupError(f"{name} has no source file")
    return None


@cache
def _file(module: str) -> Path | None:
    """Without importing anything."""
    parent, _, last = module.rpartition(".")
    if not parent:
        origin = getattr(sys.modules.get(module), "__file__", None)
        with suppress(ImportError, ValueError):
            origin = origin or ((spec := find_spec(module)) and spec.has_location and spec.origin)
        return Path(origin) if origin else None
    files = (f / name for f in _folders(parent) for name in (f"{last}/__init__.py", f"{last}.py"))
    loaded = getattr(sys.modules.get(module), "__file__", None)
    return next(filter(Path.is_file, files), Path(loaded) if loaded else None)


@cache
def _folders(package: str) -> list[Path]:
    parent, _, last = package.rpartition(".")
    if parent:
        return [folder / last for folder in _folders(parent) if (folder / last).is_dir()]
    with suppress(ImportError, ValueError):
        if spec := find_spec(package):
            return list(map(Path, spec.submodule_search_locations or ()))
    return []


@cache
def _is_local(top: str) -> bool:
    """Whether what a plug-in imports is a single file, a working copy or its own: no library."""
    if top in sys.stdlib_module_names:
        return False
    installed = any({"site-packages", "dist-packages"} & {*one.parts} for one in _folders(top))
    return not installed or top in _installed_with_plug_ins()


@cache
def _installed_with_plug_ins() -> set[str]:
    every = entry_points()
    entries = (
        one for kind in ("checks", "harnesses") for one in every.select(group=f"{_OURS}.{kind}")
    )
    theirs = (one.dist for one in entries if one.dist and not _is_ours(one.module))
    return {file.parts[0] for dist in theirs for file in dist.files or ()}


def _data(folder: Path, parts: list[_Part]) -> Iterator[tuple[str, str]]:
    """The files that a plug-in's module names, each with a hash. If it looks beside itself, it may
    also name them by their folder or their suffix."""
    paths = {path for part in parts for path in part.paths}
    files = {folder / path for path in paths}
    if any(part.neighbours for part in parts):
        suffixes = (f"*{path.lstrip('*')}" for path in paths if re.fullmatch(r"\*?\.\w+", path))
        files.update(*map(folder.glob, suffixes))
        folders = [one for one in files if one.is_dir() and not one.name.startswith(".")]
        files.update(*(one.rglob("*") for one in folders))
    for file in files:
        with suppress(OSError):
            if file.suffix not in (".py", ".pyc") and file.is_file():
                yield os.path.relpath(file, folder), hashlib.sha256(file.read_bytes()).hexdigest()


def _rest_of_package(module: str, file: Path) -> Iterator[str]:
    """All of a plug-in's package is imported, and one module may change what another does."""
    if package := module if file.stem == "__init__" else module.rpartition(".")[0]:
        yield from filter(None, (package, package.rpartition(".")[0]))
        others = (one.stem for one in file.parent.glob("*.py") if one.stem != "__init__")
        yield from (f"{package}.{other}" for other in others)


@cache
def _places(module: str, file: Path) -> dict[str, list[int]]:
    """Of the parts that define each name. Those that define none are under the empty name."""
    found: dict[str, list[int]] = {}
    for place, part in enumerate(_parts(module, file)):
        for name in part.names or ("",):
            found.setdefault(name, []).append(place)
    return found


@cache
def _parts(module: str, file: Path) -> list[_Part]:
    """Kept by the file's content, since parsing it takes longer than a whole rerun."""
    try:
        source = file.read_bytes()
    except OSError:
        return []
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    kept = _cache_folder() / digest(module, package, hashlib.sha256(source).hexdigest())
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(kept.read_bytes(), type=list[_Part])
    try:
        parts = _read(ast.parse(source), module, package)
    except (SyntaxError, ValueError, RecursionError):
        parts = [_Part((), hashlib.sha256(source).hexdigest(), (), neighbours=("*.py",))]
    _keep(kept, parts)
    return parts


def _keep(kept: Path, value: object) -> None:
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        handle, unfinished = tempfile.mkstemp(dir=kept.parent)
        with os.fdopen(handle, "wb") as written:
            written.write(encode(value))
        Path(unfinished).replace(kept)


@cache
def _cache_folder() -> Path:
    from platformdirs import user_cache_path

    reader = hashlib.sha256(Path(__file__).read_bytes() + sys.version.encode()).hexdigest()
    return user_cache_path("skill-evals") / "code" / reader[:16]


def _read(tree: ast.Module, module: str, package: str) -> list[_Part]:
    parts = []
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            parts += [
                _Part((name,) if name else (), f"{name}={target}", (target,), is_import=bool(name))
                for name, target in _imported(statement, package)
            ]
        elif not (_is_docstring(statement) and _is_ours(module)):
            parts.append(_part(statement, module, package))
    defined = {f"{module}.{name}" for part in parts for name in part.names}

    def in_full(uses: tuple[str, ...]) -> tuple[str, ...]:
        named = (f"{module}{use}" if use[0] == "." else use for use in uses)
        return tuple(
            name
            for use, name in zip(uses, named, strict=True)
            if use[0] != "." or f"{module}.{use.split('.')[1]}" in defined
        )

    return [part._replace(uses=in_full(part.uses)) for part in parts]


def _imported(statement: ast.Import | ast.ImportFrom, package: str) -> Iterator[tuple[str, str]]:
    """Each name with what it stands for. `*` and `import a.b` give no name, so all of it counts."""
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            yield alias.asname or ("" if "." in alias.name else alias.name), alias.name
            continue
        above = [package.rsplit(".", statement.level - 1)[0]] if statement.level else []
        source = ".".join(filter(None, (*above, statement.module))) or "builtins"
        if alias.name == "*":
            yield "", source
        else:
            yield alias.asname or alias.name, f"{source}.{alias.name}"


def _part(statement: ast.stmt, module: str, package: str) -> _Part:
    """The names that it looks up in its own module begin with a dot."""
    uses: set[str] = set()
    words: set[str] = set()
    scripts: set[str] = set()
    paths: set[str] = set()
    ours = _is_ours(module)

    def shape(node: object, attributes: str = "") -> object:
        """Empty fields are left out, since each version of Python adds some."""
        if isinstance(node, list):
            return [shape(one) for one in node if not (ours and _is_docstring(one))]
        if not isinstance(node, ast.AST):
            return ascii(node)
        if isinstance(node, ast.Attribute):
            words.add(node.attr)
            return ".", node.attr, shape(node.value, f".{node.attr}{attributes}")
        if isinstance(node, ast.Name):
            words.add(node.id)
            uses.add(f".{node.id}{attributes}")
        elif isinstance(node, ast.Import | ast.ImportFrom):
            uses.update(target for _, target in _imported(node, package))
        elif isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            if not ours and _PATH.fullmatch(text):
                paths.add(text)
            if text.isidentifier():  # an annotation in quotes
                uses.add(f".{text}")
            elif re.fullmatch(r"\w+\.py", text):
                scripts.add(text)
            elif module == _OURS and _OUR_MODULE.fullmatch(text):  # imported on first use
                uses.add(text)
        fields = {}
        for name in node._fields:
            if (value := getattr(node, name, None)) is not None and value != []:
                fields[name] = shape(value)
        return type(node).__name__, fields

    text = digest(shape(statement))
    neighbours = sorted(scripts) if ours and scripts else ["*.py"]
    reaches = tuple(neighbours) if words & _REACHES_FILES else ()
    return _Part(
        _defined(statement), text, tuple(sorted(uses)), False, reaches, tuple(sorted(paths))
    )


def _defined(statement: ast.stmt) -> tuple[str, ...]:
    if isinstance(statement, _DEFINITIONS):
        decorators = {ast.unparse(one).partition("(")[0] for one in statement.decorator_list}
        return (statement.name,) if decorators <= _PLAIN_DECORATORS else ()
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = tuple(target.id for target in targets if isinstance(target, ast.Name))
        return names if len(names) == len(targets) else ()
    return ()


def _is_docstring(node: object) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)
