"""Rewrites a git history so that it holds no skill, no evals and no secret.

It only reads the source. The new objects are held in memory, and a commit that has nothing to
hide, in it or before it, keeps its id.
"""

import hashlib
import io
import os
import posixpath
import re
import string
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from skill_evals.cases.answer_key import HARNESS_FOLDER
from skill_evals.cases.discovery import EVAL_FOLDER
from skill_evals.cases.instructions import INSTRUCTIONS, is_own
from skill_evals.errors import SetupError
from skill_evals.git import git
from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.settings import CONFIG_NAME, STATE_NAME
from skill_evals.trials.archives import ArchiveSearch
from skill_evals.trials.secrets import Secrets

FILE_LINK, SUBMODULE = "120000", "160000"
WITHHELD_MESSAGE = b"Update files\n"
# A smaller file may well be the same as one of the skill's by chance.
SMALLEST_COPY = 200
LARGEST_DOCUMENT = 1 << 20
LARGEST_ARCHIVE = 32 << 20
# A document that has this share of the phrases of a SKILL.md is a copy of it.
COPIED_SHARE = 0.8
FEWEST_PHRASES = 3
_BATCH_BYTES = 32 << 20

_PAGE = lazy(r"(?:(.*)/)?skill\.md", re.IGNORECASE)
_ALWAYS_HIDDEN = lazy(
    rf"(?:.*?/)??(?:(?:{HARNESS_FOLDER}|\.github|\.cursor)/skills|{re.escape(STATE_NAME)}"
    rf"|{re.escape(CONFIG_NAME)}|(?:[^/]*\.)?EVAL\.ya?ml|evals\.json|[^/]*\.skill$)(?=/|$)"
)
# What belongs to a skill whose folder is the repository's root.
_OF_A_ROOT_SKILL = ("references", "scripts", "agents", "assets", "evals")
# A project may hold these unchanged because it uses the skill, or by convention.
_MEANT_TO_BE_COPIED = lazy(
    r"(^|/)((assets|templates?|evals?|tests?|fixtures|files)/|(licen[sc]e|notice|copying|\.)[^/]*$)",
    re.IGNORECASE,
)
_DOCUMENT = lazy(
    r"(?!.*\block\.).*(\.(md[cx]?|markdown|txt|rst|bak|orig|patch|diff|html?|xml|jsonl?|ya?ml|toml)"
    r"|rules)",
    re.IGNORECASE,
)
_ARCHIVE = lazy(r".*\.(zip|whl|plugin|vsix|tgz|tar(\.(gz|bz2|xz))?)", re.IGNORECASE)
# Markup ends a phrase and other punctuation is dropped, so that one reads the same in a quotation,
# a patch, HTML or JSON.
_MARKUP = b'\r"<>*`'
_ENDS = bytes.maketrans(_MARKUP, b"\n" * len(_MARKUP))
_DROPPED = f"{string.punctuation} \t".encode().translate(None, _MARKUP)
_OF_SKILLS = lazy(rb"(?<![a-z])(skills?|evals?)(?![a-z])", re.IGNORECASE)
_SIGNATURE = lazy(rb"\n(?:gpgsig|gpgsig-sha256|mergetag) .*(?:\n .*)*")


class Subject(Record, frozen=True):
    """The skill under test. Paths are from the repository's root, and empty in another one."""

    names: tuple[str, ...]
    # Its folder and its evals.
    places: tuple[str, ...] = ()
    # Its files and eval files, which are followed through renames.
    files: tuple[str, ...] = ()
    # SKILL.md, where git does not have it.
    page: bytes = b""
    # It is an instruction file, and the history is to have none at all.
    instructions: bool = False


class Change(NamedTuple):
    commit: str
    path: str
    mode: str
    # Empty for a deletion.
    blob: str
    renamed_from: str


class Source:
    """A repository that is only read, and that may fetch nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def git(self, *arguments: str, text: str = "") -> str:
        rules = {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_ALLOW_PROTOCOL": "none"}
        return git(self.folder, *arguments, text=text, **rules)

    def commit(self, ref: str) -> str | None:
        with suppress(SetupError):
            # In two steps, since a ref such as ":/words" takes no suffix.
            verify = ("rev-parse", "--verify", "--end-of-options")
            return self.git(*verify, f"{self.git(*verify, ref).strip()}^{{commit}}").strip()
        return None

    def tags(self, commit: str) -> dict[str, str]:
        """The objects, by tag name, of the tags in the history of `commit`."""
        form = "--format=%(refname:strip=2) %(objectname)"
        lines = self.git("for-each-ref", f"--merged={commit}", form, "refs/tags").split("\n")[:-1]
        return {line.rpartition(" ")[0]: line.rpartition(" ")[2] for line in lines}

    def parents(self, *range_: str) -> dict[str, list[str]]:
        """Each commit after its parents."""
        lines = self.git("rev-list", "--topo-order", "--reverse", "--parents", *range_, "--")
        return {ids[0]: ids[1:] for ids in map(str.split, lines.splitlines())}

    def changes(self, commits: Iterable[str]) -> list[Change]:
        """In the order of `commits`. A merge has only what differs from all its parents."""
        how = ("--stdin", "--root", "-r", "-c", "--raw", "-z", "--no-abbrev", "-M", "-l2000")
        fields = iter(self.git("diff-tree", *how, text=_lines(commits)).split("\0")[:-1])
        found, commit = [], ""
        for start in fields:
            if not start.startswith(":"):
                commit = start
                continue
            *sides, status = start.split(" ")
            mode, blob = sides[len(sides) // 2 - 1], sides[-1]
            old = next(fields) if len(sides) == 4 and status.startswith("R") else ""
            found.append(Change(commit, next(fields), mode, blob if blob.strip("0") else "", old))
        return found

    def sizes(self, objects: Iterable[str]) -> dict[str, int]:
        lines = self.git("cat-file", "--batch-check", "--buffer", text=_lines(objects)).splitlines()
        if missing := next((line for line in lines if line.endswith(" missing")), None):
            raise SetupError(f"git cat-file: {missing}")
        return {name: int(size) for name, _, size in map(str.split, lines)}

    def read(self, objects: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        batches: list[list[str]] = []
        room = 0
        for name, size in self.sizes(objects).items():
            if not batches or (room := room - size) < 0:
                batches.append([])
                room = _BATCH_BYTES - size
            batches[-1].append(name)
        for batch in batches:
            output = os.fsencode(self.git("cat-file", "--batch", "--buffer", text=_lines(batch)))
            position = 0
            for name in batch:
                start = output.index(b"\n", position) + 1
                end = start + int(output[position:start].split()[2])
                yield name, output[start:end]
                position = end + 1


@dataclass
class _Edits:
    """What to do at one path, and under it."""

    remove: bool = False
    # What takes the place of a blob here; None to remove it.
    blobs: dict[str, str | None] = field(default_factory=dict)
    under: defaultdict[bytes, "_Edits"] = field(default_factory=lambda: defaultdict(_Edits))

    def at(self, path: str) -> "_Edits":
        edits = self
        for part in os.fsencode(path).split(b"/"):
            edits = edits.under[part]
        return edits


class FilteredHistory:
    """`tip` is None where nothing is left. `objects` holds the new ones, with their kinds."""

    def __init__(
        self, source: Source, commit: str, head: str | None, subject: Subject, secrets: Secrets
    ) -> None:
        self._source, self._subject, self._secrets = source, subject, secrets
        self._hash = "sha1" if len(commit) == 40 else "sha256"
        self._entry = re.compile(rb"(\d+) ([^\0]+)\0(.{%d})" % (len(commit) // 2), re.DOTALL)
        self.objects: dict[str, tuple[str, bytes]] = {}
        self.left_out: set[str] = set()
        self.redacted: set[str] = set()
        self.withheld_messages = 0

        self._parents = source.parents(commit)
        self._changes = source.changes(reversed(self._parents))
        later = source.changes(reversed(source.parents(head, f"^{commit}"))) if head else []
        self._edits = _Edits()
        self._names = set(subject.names)
        # The words of the versions of SKILL.md that each commit brought.
        self._words: defaultdict[str, set[bytes]] = defaultdict(set)
        self._hide_files(later)
        self._redact_files()

        self._new: dict[str, str | None] = {}
        self._touching: set[str] = set()
        self._rewrite_commits()
        self.tip = self._new[commit]
        self.tags = dict(self._rewritten_tags(source.tags(commit)))

    # What to hide.

    def _hide_files(self, later: list[Change]) -> None:
        subject, changes = self._subject, self._changes
        followed, own = set(subject.files), []
        for change in (*later, *changes):
            if change.path in followed:
                own.append(change)
                followed.add(change.renamed_from or change.path)
        folders = {page[1] for change in changes if (page := _PAGE.fullmatch(change.path))}
        own_folders = {page[1] for path in followed if (page := _PAGE.fullmatch(path))}
        own_folders |= {one for one in folders if one and posixpath.basename(one) in self._names}
        self._names |= {posixpath.basename(folder) for folder in own_folders if folder}

        places = {*subject.places, *filter(None, folders), *self._known_places()}
        if None in folders:
            places |= {
                *_OF_A_ROOT_SKILL,
                *(c.path for c in changes if c.path.lower() == "skill.md"),
            }
        if subject.instructions:
            places |= {change.path for change in changes if INSTRUCTIONS.search(change.path)}
        places |= set(self._links_into(places))
        for place in places:
            self._edits.at(place).remove = True

        within = tuple(f"{folder}/" for folder in own_folders if folder)
        own += [change for change in changes if change.path.startswith(within)]
        own = [change for change in own if change.blob]
        copied = self._copies_of_page(own) | self._copies_of_files(own, places)
        copied |= self._packed_skills()
        own_versions = set(own)
        for change in changes:
            if change.blob in copied or change in own_versions:
                self._edits.at(change.path).blobs[change.blob] = None

    def _known_places(self) -> Iterator[str]:
        """By their names: where harnesses keep skills, our own files, and the skill's evals."""
        names = "|".join(map(re.escape, self._names))
        named = re.compile(
            rf"((?:.*/)?(?i:{EVAL_FOLDER.pattern}))/(?:.*[/._-])?(?:{names})(?:[/._-].*)?"
            rf"|((?:.*/)?(?:{names})-workspace)/.*|((?:.*/)?(?:{names})\.(?:zip|tgz|tar\.gz))"
        )
        for path in {change.path for change in self._changes}:
            if found := _ALWAYS_HIDDEN.match(path):
                yield found[0]
            elif any(name in path for name in self._names) and (found := named.fullmatch(path)):
                yield next(filter(None, found.groups()))

    def _links_into(self, places: Collection[str]) -> Iterator[str]:
        """With a harness's folder as a link, the skill would be installed among tracked files."""
        links = [change for change in self._changes if change.mode == FILE_LINK]
        targets = dict(self._source.read({link.blob for link in links}))
        for link in links:
            folder, name = posixpath.split(link.path)
            target = posixpath.normpath(posixpath.join(folder, os.fsdecode(targets[link.blob])))
            if _is_under(target, places) or re.fullmatch(HARNESS_FOLDER, name):
                yield link.path

    def _copies_of_page(self, own: list[Change]) -> set[str]:
        pages = [change for change in own if _PAGE.fullmatch(change.path)]
        if self._subject.instructions:
            pages = [change for change in own if is_own(change.path)]
        texts = dict(self._source.read({change.blob for change in pages}))
        for change in pages:
            self._words[change.commit] |= _words(texts[change.blob])
        versions = {_body_phrases(text) for text in (*texts.values(), self._subject.page)}
        if self._subject.instructions:  # a README may well have all of a very short one
            texts = {name: text for name, text in texts.items() if _body_phrases(text)}
            versions = {phrases for phrases in versions if len(phrases) >= FEWEST_PHRASES}
        known = frozenset().union(*versions)
        copies = {*texts, _object_id(self._hash, "blob", self._subject.page or b"\0none")}
        for name, text in self._read_files(_DOCUMENT, LARGEST_DOCUMENT):
            shared = known.intersection(_phrases(text))
            if shared and any(len(shared & one) >= COPIED_SHARE * len(one) > 0 for one in versions):
                copies.add(name)
        return copies

    def _packed_skills(self) -> set[str]:
        def is_hidden(path: str) -> bool:
            is_instructions = self._subject.instructions and INSTRUCTIONS.search(path)
            return bool(is_instructions or _PAGE.fullmatch(path))

        archives = self._read_files(_ARCHIVE, LARGEST_ARCHIVE)
        return {name for name, content in archives if any(map(is_hidden, _members(content)))}

    def _read_files(self, named: re.Pattern[str], largest: int) -> Iterator[tuple[str, bytes]]:
        sizes = self._source.sizes({c.blob for c in self._files() if named.fullmatch(c.path)})
        return self._source.read(name for name, size in sizes.items() if size <= largest)

    def _copies_of_files(self, own: list[Change], places: Collection[str]) -> set[str]:
        """A file that the project had before the skill did is the project's."""
        rank = {commit: position for position, commit in enumerate(self._parents)}
        first: dict[str, int] = {}
        for change in own:
            is_evals = change.path in self._subject.files and _is_cases(change.path)
            may_count = is_evals or not _MEANT_TO_BE_COPIED.search(change.path)
            if may_count and change.commit in rank and change.mode != SUBMODULE:
                first[change.blob] = min(rank[change.commit], first.get(change.blob, len(rank)))
        for change in self._changes:
            if rank[change.commit] < first.get(change.blob, 0) and not _is_under(
                change.path, places
            ):
                del first[change.blob]
        return {name for name, size in self._source.sizes(first).items() if size >= SMALLEST_COPY}

    def _redact_files(self) -> None:
        if not self._secrets.has_any:
            return
        replaced = {}
        for name, content in self._source.read({change.blob for change in self._files()}):
            if inside := ArchiveSearch(self._secrets).search(content).names:
                replaced[name] = self._add("blob", f"[redacted:{min(inside)}]\n".encode())
            elif (redacted := self._redact(content)) != content:
                replaced[name] = self._add("blob", redacted)
        for change in self._changes:
            if change.blob in replaced:
                self._edits.at(change.path).blobs.setdefault(change.blob, replaced[change.blob])

    def _redact(self, content: bytes) -> bytes:
        """Not with the usual mark, which in an agent's output would count as a leak."""
        if not (self._secrets.has_any and self._secrets.spans(content)):
            return content
        return self._secrets.redact(content).replace(b"[secret:", b"[redacted:")

    def _files(self) -> Iterator[Change]:
        return (change for change in self._changes if change.blob and change.mode != SUBMODULE)

    # The new objects.

    def _rewrite_trees(
        self, trees: Collection[str], edits: _Edits, prefix: str = ""
    ) -> dict[str, tuple[str | None, int]]:
        """Each tree's new id, or None if it is now empty, and a hash of what was taken out."""
        contents = dict(self._source.read(trees))
        inner: defaultdict[bytes, set[str]] = defaultdict(set)
        for content in contents.values():
            for mode, name, raw in self._entry.findall(content):
                if name in edits.under and not edits.under[name].remove and int(mode) == 40000:
                    inner[name].add(raw.hex())
        rewritten = {
            name: self._rewrite_trees(ids, edits.under[name], f"{prefix}{os.fsdecode(name)}/")
            for name, ids in inner.items()
            if edits.under[name].under
        }
        results: dict[str, tuple[str | None, int]] = {}
        for tree, content in contents.items():
            kept, taken = [], []
            for mode, name, raw in self._entry.findall(content):
                if name in edits.under:
                    old, here = raw.hex(), edits.under[name]
                    new = None if here.remove else here.blobs.get(old, old)
                    if old in rewritten.get(name, ()):
                        new, inside = rewritten[name][old]
                        taken += [(name, inside)] if inside else []
                    elif new is None:
                        taken.append((name, hash(old)))
                        self.left_out.add(prefix + os.fsdecode(name))
                    elif new != old:
                        self.redacted.add(prefix + os.fsdecode(name))
                    if new is None:
                        continue
                    raw = bytes.fromhex(new)
                kept.append(b"%s %s\0%s" % (mode, name, raw))
            whole = b"".join(kept)
            new = tree if whole == content else self._add("tree", whole)
            results[tree] = (new if kept else None, hash(tuple(taken)) if taken else 0)
        return results

    def _rewrite_commits(self) -> None:
        contents = dict(self._source.read(self._parents))
        old_trees = {
            name: content.split(maxsplit=2)[1].decode() for name, content in contents.items()
        }
        trees = self._rewrite_trees(set(old_trees.values()), self._edits)
        empty = self._add("tree", b"")
        # Of each new commit: its tree, its parents, and its place in the order.
        made: dict[str, tuple[str, list[str], int]] = {}
        dropped: set[str] = set()
        for commit, old_parents in self._parents.items():
            tree, taken = trees[old_trees[commit]]
            tree = tree or empty
            if taken != (trees[old_trees[old_parents[0]]][1] if old_parents else 0):
                self._touching.add(commit)
            parents = list(dict.fromkeys(filter(None, map(self._new.get, old_parents))))
            if len(parents) > 1 and dropped.intersection(old_parents):
                parents = [p for p in parents if not _is_ancestor(p, set(parents) - {p}, made)]
            is_idle = len(parents) <= 1 and tree == (made[parents[0]][0] if parents else empty)
            if is_idle and (commit in self._touching or len(parents) < len(old_parents) > 1):
                self._new[commit] = parents[0] if parents else None
                dropped.add(commit)
                continue
            new = self._rewrite_commit(commit, contents[commit], tree, parents)
            self._new[commit] = new
            made.setdefault(new, (tree, parents, len(made)))

    def _rewrite_commit(self, commit: str, content: bytes, tree: str, parents: list[str]) -> str:
        head, gap, message = content.partition(b"\n\n")
        people = head[head.index(b"\nauthor ") + 1 :]
        start = "".join((f"tree {tree}\n", *(f"parent {parent}\n" for parent in parents))).encode()
        told = self._message(commit, message)
        if start + people + gap + told == content:
            return commit
        return self._add("commit", start + _SIGNATURE.sub(b"", people) + b"\n\n" + told)

    def _rewritten_tags(self, tags: dict[str, str]) -> Iterator[tuple[str, str]]:
        asked = _lines(f"{tag}^{{commit}}" for tag in tags.values())
        commits = self._source.git("cat-file", "--batch-check=%(objectname)", text=asked).split()
        contents = dict(self._source.read(set(tags.values())))
        for (name, tag), commit in zip(tags.items(), commits, strict=True):
            new, label = self._new[commit], os.fsencode(name)
            if new is None or self._tells(commit, label):
                self.left_out.add(f"tag {name}")
            elif tag == commit:
                yield name, new
            else:
                head, _, message = contents[tag].partition(b"\n\n")
                told = self._message(commit, message)
                start = b"object %s\ntype commit\ntag %s" % (new.encode(), label)
                start += b"".join(re.findall(rb"\ntagger .*", head))
                if (start, told) != (head, message):
                    told = re.split(rb"(?m)^-----BEGIN (?:PGP|SSH) SIGNATURE", told)[0]
                yield name, self._add("tag", start + b"\n\n" + told)

    def _message(self, commit: str, message: bytes) -> bytes:
        if self._tells(commit, message) or self._words[commit] & _words(message):
            self.withheld_messages += 1
            return WITHHELD_MESSAGE
        return self._redact(message)

    def _tells(self, commit: str, text: bytes) -> bool:
        """Whether it speaks of the skill. A name alone may be an everyday word, such as `pdf`."""
        names = "|".join(re.escape(name).replace(r"\-", "[-_ ]") for name in sorted(self._names))
        named = re.search(rf"(?i)(?<![a-z])({names})(?![a-z])".encode(), text)
        signs = (named, _OF_SKILLS.search(text), commit in self._touching)
        return sum(map(bool, signs)) >= 2

    def _add(self, kind: str, content: bytes) -> str:
        name = _object_id(self._hash, kind, content)
        self.objects[name] = kind, content
        return name


def loose(kind: str, content: bytes) -> bytes:
    return b"%s %d\0%s" % (kind.encode(), len(content), content)


def _object_id(algorithm: str, kind: str, content: bytes) -> str:
    return hashlib.new(algorithm, loose(kind, content)).hexdigest()


def _is_ancestor(commit: str, of: set[str], made: dict[str, tuple[str, list[str], int]]) -> bool:
    waiting, seen = list(of), set(of)
    for one in waiting:
        if made[one][2] > made[commit][2]:
            waiting += [parent for parent in made[one][1] if parent not in seen]
            seen.update(made[one][1])
    return commit in seen


def _is_under(path: str, places: Collection[str]) -> bool:
    while path.strip("/") and path not in places:
        path = posixpath.dirname(path)
    return path in places


def _is_cases(path: str) -> bool:
    return path.endswith((".yaml", ".yml", ".json", ".jsonl", ".csv")) and "/assets/" not in path


def _words(text: bytes) -> set[bytes]:
    return set(re.findall(rb"[a-z\x80-\xff]{4,}", text.lower()))


def _members(archive: bytes) -> Iterator[str]:
    import tarfile

    with suppress(Exception):  # a damaged archive can raise nearly anything
        if archive.startswith(b"PK\3\4"):
            yield from zipfile.ZipFile(io.BytesIO(archive)).namelist()
        else:
            with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
                yield from (member.name for member in tar)


def _phrases(text: bytes) -> list[bytes]:
    unescaped = text.replace(b"\\r", b"\n").replace(b"\\n", b"\n")
    return unescaped.translate(_ENDS, _DROPPED).split(b"\n")


def _body_phrases(page: bytes) -> frozenset[bytes]:
    body = re.sub(rb"(?s)\A(\xef\xbb\xbf)?---\r?\n.*?\n---", b"", page)
    return frozenset(phrase for phrase in _phrases(body) if len(phrase) >= 16)


def _lines(names: Iterable[str]) -> str:
    return "".join(f"{name}\n" for name in names)
