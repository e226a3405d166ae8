"""Puts the report together, and writes it."""

import hashlib
from base64 import b64encode
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import chain
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from skill_evals.cases.model import Suite
from skill_evals.cases.nouns import nouns
from skill_evals.errors import InputError
from skill_evals.features import fix as fixes
from skill_evals.features import history as versions
from skill_evals.features.ablate import output as ablations
from skill_evals.features.experiment import diff_text
from skill_evals.features.improve import output as improvements
from skill_evals.features.review.diagnosis import HEADINGS
from skill_evals.features.review.feedback import load_feedback
from skill_evals.features.review.inspection import suites_now
from skill_evals.features.review.show import grade_remarks
from skill_evals.reports import across_targets as across
from skill_evals.reports import blind_spots, notes, routing, text
from skill_evals.reports.html import charts
from skill_evals.reports.html import sections as grid
from skill_evals.reports.html.sections import Section
from skill_evals.reports.html.trials import TrialData, place_of, shortened
from skill_evals.reports.text import printable
from skill_evals.settings import Project
from skill_evals.store.store import Store
from skill_evals.verdicts import advice, fields, history
from skill_evals.verdicts.across_targets import across_targets
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.history import Recorded

LONGEST_TEXT = 1200
_STYLES = ("page.css", "viewer.css")
_SCRIPTS = ("dom.js", "feedback.js", "trial.js", "files.js", "viewer.js")


def write_report(
    project: Project, results: Sequence[Recorded], path: Path, never_run: Sequence[Suite] = ()
) -> None:
    page = render(project, results, never_run)
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        hint = "give a file that can be written with --output"
        raise InputError(f"cannot write {path}: {error.strerror}", hint) from error


def render(project: Project, results: Sequence[Recorded], never_run: Sequence[Suite]) -> str:
    """Reads the store, and asks no model."""
    store, evaluations = Store(project.state), [result.evaluation for result in results]
    suites = suites_now(project, [one.measurement for one in evaluations])
    sections = [
        Section(
            project,
            store,
            result,
            suites.get((result.evaluation.measurement.path, result.evaluation.measurement.subject)),
            [one for one in evaluations if one.skill == result.evaluation.skill],
        )
        for result in results
    ]
    rows = grid.skill_rows(sections, never_run)
    sections = [section for row in rows for section in row.most_urgent_first]
    trials = [t for one in evaluations for case in one.measurement.cases for t in case.trials]
    style, script = _static(_STYLES), _static(_SCRIPTS)
    return _template().render(
        rows=rows,
        comparisons=across_targets(one.evaluation for one in sections if not one.edited),
        sections=sections,
        targets=sorted({one.target for one in evaluations}),
        trials=sum(trial.status != "missing" for trial in trials),
        packed={name: Markup(data) for name, data in TrialData(store, sections).packed().items()},
        stored=_stored(store, sections),
        style=style,
        script=script,
        policy=(
            f"default-src 'none'; img-src data:; style-src {_hash(style)}; "
            f"script-src {_hash(script)}; base-uri 'none'; form-action 'none'; "
            "require-trusted-types-for 'script'"
        ),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_harmless,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        ablations=ablations,
        across=across,
        blind_spots=blind_spots,
        charts=charts,
        counted=counted,
        diff_text=diff_text,
        fields=fields,
        fixes=fixes,
        grade_remarks=grade_remarks,
        grid=grid,
        headings=HEADINGS,
        improvements=improvements,
        notes=notes,
        nouns=nouns,
        routing=routing,
        advice=advice,
        text=text,
        versions=versions,
    )
    return environment.get_template("page.html")


def _harmless(value: object) -> object:
    """Before escaping: text is kept short, and cannot turn the writing direction."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return shortened(str(value), LONGEST_TEXT) if is_text else value


def _stored(store: Store, sections: Sequence[Section]) -> dict[str, object]:
    """The feedback on these evaluations, earlier trials included. What was taken back goes too,
    so that it outdates a browser's older word."""
    kept = load_feedback(store, withdrawn=True)
    wanted = {*kept.unsigned, *(n.trial for n in kept.signed), *(m.trial for m in kept.marks)}
    places: dict[str, dict[str, str]] = {}
    for trial, place in _places(store, sections) if wanted else ():
        if trial in wanted:
            places.setdefault(trial, place)
            if len(places) == len(wanted):
                break
    notes = [{"trial": trial, "text": printable(note)} for trial, note in kept.unsigned.items()]
    notes += [
        {"trial": n.trial, "text": printable(n.text), "by": n.by, "at": n.at.isoformat()}
        for n in kept.signed
    ]
    return {
        "skills": [section.evaluation.skill for section in sections],
        "origins": [section.origin for section in sections],
        "trials": [
            t.id[:8] for one in sections for c in one.measurement.cases for t in c.trials if t.id
        ],
        "places": places,
        "notes": [note for note in notes if note["trial"] in places],
        "marks": msgspec.to_builtins([mark for mark in kept.marks if mark.trial in places]),
    }


def _places(store: Store, sections: Sequence[Section]) -> Iterator[tuple[str, dict[str, str]]]:
    """Where each trial is, those on the page first. Earlier ones have no link."""
    earlier = (
        (section, result)
        for section in sections
        for result in history.newest_first(
            store, section.evaluation.skill, section.evaluation.target
        )
    )
    for section, result in chain(((one, one.recorded) for one in sections), earlier):
        found = result.evaluation.measurement
        for case in found.cases:
            for trial in case.trials:
                label = place_of(found, case, trial)
                yield trial.id or "", {"label": label, "link": section.link_to_trial(trial.id)}


def _static(names: Sequence[str]) -> Markup:
    folder = files(__package__) / "static"
    return Markup("\n".join((folder / name).read_text(encoding="utf-8") for name in names))


def _hash(content: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
