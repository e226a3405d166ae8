"""Puts the report together, and writes it."""

import hashlib
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from skill_evals.errors import InputError
from skill_evals.features import fix as fixes
from skill_evals.features.ablate import output as ablations
from skill_evals.features.experiment import diff_text
from skill_evals.features.improve import output as improvements
from skill_evals.features.review.diagnosis import HEADINGS
from skill_evals.features.review.feedback import Feedback, load_feedback
from skill_evals.features.review.show import grade_remarks
from skill_evals.reports import notes, text
from skill_evals.reports.html import charts
from skill_evals.reports.html import sections as grid
from skill_evals.reports.html.sections import Section
from skill_evals.reports.html.trials import TrialData, shortened
from skill_evals.reports.text import printable
from skill_evals.store.store import Store
from skill_evals.verdicts import advice, fields
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.history import Recorded

LONGEST_TEXT = 1200
_STYLES = ("page.css", "viewer.css")
_SCRIPTS = ("dom.js", "feedback.js", "trial.js", "viewer.js")


def write_report(store: Store, results: Sequence[Recorded], path: Path) -> None:
    page = render(store, results)
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        hint = "give a file that can be written with --output"
        raise InputError(f"cannot write {path}: {error.strerror}", hint) from error


def render(store: Store, results: Sequence[Recorded]) -> str:
    """Reads the store, and asks no model."""
    evaluations = [result.evaluation for result in results]
    sections = [
        Section(store, result, [one for one in evaluations if one.skill == result.evaluation.skill])
        for result in results
    ]
    trials = [t for one in evaluations for case in one.measurement.cases for t in case.trials]
    data = TrialData(store, len(trials))
    packed = {
        section.anchor(case.id): Markup(data.packed(section.measurement, case))
        for section in sections
        for case in section.measurement.cases
    }
    style, script = _static(_STYLES), _static(_SCRIPTS)
    return _template().render(
        sections=sections,
        skills=list(dict.fromkeys(one.skill for one in evaluations)),
        trials=sum(trial.status != "missing" for trial in trials),
        packed=packed | {f"image-{blob}": Markup(image) for blob, image in data.images.items()},
        feedback=_feedback_on(store, {trial.id for trial in trials}),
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
        advice=advice,
        text=text,
    )
    return environment.get_template("page.html")


def _harmless(value: object) -> object:
    """Before escaping: text is kept short, and cannot turn the writing direction."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return shortened(str(value), LONGEST_TEXT) if is_text else value


def _feedback_on(store: Store, trials: set[str | None]) -> object:
    """Marks that were taken back go too, so that they outdate a browser's older ones."""
    kept = load_feedback(store, withdrawn=True)
    notes = {trial: printable(note) for trial, note in kept.notes.items() if trial in trials}
    return msgspec.to_builtins(Feedback(notes, tuple(m for m in kept.marks if m.trial in trials)))


def _static(names: Sequence[str]) -> Markup:
    folder = files(__package__) / "static"
    return Markup("\n".join((folder / name).read_text(encoding="utf-8") for name in names))


def _hash(content: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
