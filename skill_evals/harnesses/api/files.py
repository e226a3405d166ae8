"""The file tools. They run in our own process, so each path is held to the workspace here."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from skill_evals import cuts
from skill_evals.harnesses.base import Box

MOST_LISTED = 200


class OutsideWorkspaceError(Exception):
    pass


class Files:
    """A command's processes end with it, so nothing moves between a check and its use."""

    def __init__(self, box: Box, output_size: int) -> None:
        self._root = box.workspace.resolve()
        self._seen_as = box.inside(box.workspace)
        self._output_size = output_size

    def locate(self, path: str) -> Path:
        given = Path(path)
        if given.is_relative_to(self._seen_as):
            given = given.relative_to(self._seen_as)
        real = Path(os.path.realpath(self._root / given))
        if not real.is_relative_to(self._root):
            raise OutsideWorkspaceError(f"{path} is outside the project folder")
        # Opening a pipe would wait for ever.
        if real.exists() and not (real.is_file() or real.is_dir()):
            raise ValueError(f"{path} is not a regular file")
        return real

    def read_file(self, path: str, offset: int = 0) -> str:
        with self.locate(path).open("rb") as file:
            file.seek(offset)
            content = file.read(self._output_size)
            if not file.read(1):
                return content.decode(errors="replace")
        # Whole lines or words, because the stump of a secret would not be redacted.
        end = content.rfind(b"\n") + 1 or len(
            cuts.head(content.decode("latin-1"), len(content) - 1)
        )
        content = content[:end] or content
        more = f"[the file goes on: read it with offset {offset + len(content)}]"
        return f"{content.decode(errors='replace')}\n{more}"

    def write_file(self, path: str, content: str) -> str:
        file = self.locate(path)
        new = [path for path in (file, *file.parents) if not path.exists()]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode())
        for made in new:  # modes are graded, so this machine's umask must not decide them
            made.chmod(0o644 if made == file else 0o755)
        return f"Wrote {path}"

    def list_files(self, path: str = ".") -> str:
        names = list(islice(self._walk(self.locate(path)), MOST_LISTED + 1))
        if len(names) > MOST_LISTED:
            names[-1] = "[there are more: list one folder]"
        return "\n".join(names).encode(errors="replace").decode() or "[no files]"

    def _walk(self, top: Path) -> Iterator[str]:
        """Nearest first, so that one deep folder cannot crowd out the rest."""
        folders = [top]
        for folder in folders:
            for entry in sorted(folder.iterdir()):
                name = entry.relative_to(self._root).as_posix()
                if entry.is_symlink() or not entry.is_dir():
                    yield name
                    continue
                yield f"{name}/"
                if not entry.name.startswith("."):
                    folders.append(entry)
