"""Runs one trial in a box, from an empty workspace to a record."""

import threading
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import IO

from skill_evals.harnesses.base import Harness, Job
from skill_evals.sandbox.box import HOME
from skill_evals.store.store import Store, spool
from skill_evals.store.trees import Tree, get_tree
from skill_evals.traces.events import Failed, Retry
from skill_evals.traces.stream import EventStream
from skill_evals.traces.trace import WORKSPACE, Summary
from skill_evals.trials import home, workspace
from skill_evals.trials.checkout import lay_out
from skill_evals.trials.instructions import GivenInstructions
from skill_evals.trials.opening import Openings
from skill_evals.trials.outside import Outside
from skill_evals.trials.prices import trial_cost
from skill_evals.trials.record import Trial, TrialSpec
from skill_evals.trials.reserve import Reserve
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.services.serving import ServedBox
from skill_evals.trials.tracing import installed_skills, reader_for
from skill_evals.trials.user import SimulatedUser
from skill_evals.trials.watch import Watch, limited

MOST_OUTPUT = 2 << 30
# How long a harness may stay alive after its last answer.
GRACE_SECONDS = 10
INTERRUPTED = Failed("crash", "the trial was interrupted")


def run_trial(
    spec: TrialSpec,
    harness: Harness,
    box: ServedBox,
    store: Store,
    reserve: Reserve,
    secrets: Secrets,
    private: Sequence[str],
    on_rate_limit: Callable[[], None],
    on_leak: Callable[[Collection[str]], None],
    user: SimulatedUser | None = None,
    *,
    in_docker: bool,
) -> tuple[Trial, bool]:
    """The trial, and whether the model replied at all. Raises ProviderError if setup fails."""
    started = datetime.now(UTC).isoformat()
    revealed = secrets.reveal_record(spec)
    installed = get_tree(store, spec.installed)
    fixtures = get_tree(store, spec.stage.fixtures)
    checkout = lay_out(store, spec.stage.repository, box)
    workspace.unpack(store, fixtures, box.workspace, secrets)
    workspace.add_stand_ins(box, revealed.stage)
    given = home.listing(box.home)
    workspace.set_up(box, revealed.stage, harness.skills_folder)
    installed_by_setup = home.keep(store, box.home, secrets, given) if spec.kind == "task" else ""
    written = None if spec.stage.setup else [*fixtures, f"{harness.skills_folder}/.gitignore"]
    before = workspace.capture(
        store, box.workspace, secrets, inputs=[fixtures], checkout=checkout, written=written
    )
    instructions = GivenInstructions(spec, harness, box)
    rest = instructions.install(store, installed, before.tree, secrets)
    for place, folder in (("workspace/", box.workspace), ("home/", box.home)):
        workspace.unpack(store, _under(rest, place), folder, secrets)

    job = Job(
        revealed.prompts,
        spec.stage.network,
        revealed.stage.mcp_servers | box.mcp_servers,
        box.home / spec.plugin if spec.plugin else None,
        revealed.stage.env | secrets.given | box.env,
        replacing=tuple(box.mcp_servers),
        instructions=bool(spec.instructions),
    )
    reader = reader_for(harness, store, installed)
    stream = EventStream(reader.read, spec.prompts, installed_skills(installed))
    watch, summary = Watch(spec, box.stop, private), Summary()
    outside = Outside(box)
    openings = Openings(box.workspace.parent, installed, spec, harness.name)
    aliases = {
        box.inside(folder).encode(): alias.encode()
        for folder, alias in ((box.workspace, WORKSPACE), (box.home, HOME))
    }
    with spool() as raw:
        timers = [threading.Timer(spec.limits.seconds, watch.time_is_up)]
        timers[0].start()
        try:
            with (
                # Docker's engine may be in a virtual machine, or on another host.
                openings.watching(on_this_kernel=not in_docker),
                limited(box.workspace.parent, watch, openings.folders_in) as overgrown,
            ):
                lines = user.converse(harness, job, box, watch) if user else harness.run(job, box)
                for line in box.with_calls(lines, watch.spoil):
                    if box.stopped.is_set():
                        # Unless the trial had ended, what follows may be the work of the stop.
                        watch.end(error=INTERRUPTED)
                    if not line:
                        watch.see(())
                        openings.see(())
                        continue
                    events = list(stream.feed(_keep(line, raw, aliases, secrets)))
                    openings.see(events)
                    watch.see(events)
                    if user:
                        user.see(events)
                    leaked = len(summary.marks)
                    for event in events:
                        summary.add(event)
                        outside.see(event)
                    if len(summary.marks) > leaked:  # now, since we may be killed before the end
                        reserve.keep(lambda: on_leak(summary.marks))
                    if Retry("rate_limit") in events:
                        on_rate_limit()
                    if raw.tell() > MOST_OUTPUT:
                        watch.end(limit="output")
                    if watch.ended and len(timers) == 1:
                        timers.append(threading.Timer(GRACE_SECONDS, box.stop))
                        timers[1].start()
        finally:
            for timer in timers:
                timer.cancel()
        watch.output_is_over()
        if not watch.error and (unread := instructions.not_received()):
            watch.spoil(unread)
        raw_blob = reserve.keep(lambda: store.put_blob(raw))
    reserve.keep(box.gather)

    # The name under test is skipped in both arms, so that their trees differ only by the work.
    skills = {spec.skill, *installed_skills(installed)}
    skip = {str(PurePosixPath(harness.skills_folder, name)) for name in skills}
    skip, edits = skip | instructions.paths, list(instructions.edits())
    inputs = [get_tree(store, before.tree), installed]
    after = reserve.keep(
        lambda: workspace.capture(
            store, box.workspace, secrets, skip, inputs=inputs, checkout=checkout
        )
    )
    if checkout:
        checkout.release()
    saved_outside = reserve.keep(lambda: outside.keep(store, secrets))
    usage, model = summary.usage, summary.model
    trial = Trial(
        skill=spec.skill,
        has_skill=spec.has_skill,
        target=str(harness.target),
        started=started,
        prompts=spec.prompts,
        limits=spec.limits,
        raw=raw_blob,
        before=before.tree,
        after=after.tree,
        installed=spec.installed,
        home=installed_by_setup,
        seconds=round(watch.seconds, 3),
        silence=round(watch.silence, 3),
        turns=watch.turns,
        limit=watch.limit,
        error=watch.error,
        model=model,
        tokens=usage.tokens,
        cost=0.0 if harness.free else trial_cost(model, summary),
        leaked_to_files=tuple(sorted({*after.leaks(before), *outside.leaks})),
        left_out=(*overgrown, *after.left_out, *edits),
        ports=box.ports,
        outside=saved_outside,
        opened=reserve.keep(lambda: openings.keep(store)),
        awaited=spec.awaited,
    )
    return user.credited(trial) if user else trial, watch.replied


def _keep(line: bytes, raw: IO[bytes], aliases: dict[bytes, bytes], secrets: Secrets) -> bytes:
    """Store a line without secrets or this machine's paths."""
    line = secrets.redact(line.rstrip(b"\n"))
    for folder, alias in aliases.items():
        line = line.replace(folder, alias)
    raw.write(line + b"\n")
    return line


def _under(tree: Tree, place: str) -> Tree:
    return {path.removeprefix(place): kept for path, kept in tree.items() if path.startswith(place)}
