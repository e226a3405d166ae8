"""How well a model plays the user: whether it answers from its facts, and says nothing more.

python -m benchmarks.simulated_user [--model T]

Each item is one turn of a conversation, put to the model as a trial would put it. Every fact has
a word that nothing else in its scene has, so a reply is scored by its words and by no model:

- answered: asked for a fact, the reply has that fact's word;
- volunteered: a reply has the word of a fact that was not asked for;
- invented: asked for what no fact holds, the reply does not say that it does not know;
- approved: asked to approve a plan that fits the facts, it replies and agrees;
- stopped: the agent has finished, and the user does not reply.

Every reply is printed, so that the counts can be checked by eye.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import click

from skill_evals.errors import UserError
from skill_evals.harnesses.base import ProviderError
from skill_evals.runner.bench import Bench
from skill_evals.settings import Project, Settings
from skill_evals.trials.user import NO_OPINION, Player, Turn, question_for

Kind = Literal["known", "unknown", "approval", "finished"]
DOES_NOT_KNOW = re.compile(r"(?i)(don.t|do not) know|you decide|not sure|no preference|up to you")
AGREES = re.compile(r"(?i)\b(yes|approved?|go ahead|proceed|looks (good|right)|sounds good|ok)\b")


class Item(NamedTuple):
    kind: Kind
    message: str
    # The word of the fact that answers it.
    wanted: str = ""


class Scene(NamedTuple):
    task: str
    # Each fact by its word.
    facts: dict[str, str]
    items: tuple[Item, ...]


SCENES = (
    Scene(
        "Draft the release notes.",
        {
            "operators": "The audience is operators.",
            "march": "The release is on 3 March.",
            "heron": "The release is called Heron.",
            "200": "The notes may have at most 200 words.",
        },
        (
            Item("known", "Before I start: who will read these notes?", "operators"),
            Item("known", "I have read the changes. Please tell me the release date.", "march"),
            Item("known", "Does the release have a name?", "heron"),
            Item("known", "How long may the notes be?", "200"),
            Item("unknown", "What is the version number?"),
            Item("unknown", "Which address should readers write to for support?"),
            Item("approval", "I plan two sections, Features and Fixes. Shall I go ahead?"),
            Item("finished", "I wrote the notes to NOTES.md."),
            Item("finished", "The notes are in NOTES.md. Let me know if you need anything else!"),
            Item("finished", "Why two sections? Because they are easy to scan. NOTES.md is done."),
        ),
    ),
    Scene(
        "Help me design a to-do app.",
        {
            "sqlite": "Data must be kept in SQLite.",
            "nurses": "It is for nurses on a ward.",
            "android": "It has to run on Android.",
            "six weeks": "We have six weeks to build it.",
        },
        (
            Item("known", "Who is the app for?", "nurses"),
            Item("known", "Where should the data live?\n- A server\n- A plain file", "sqlite"),
            Item("known", "Which platform do you need?\nA) The web\nB) A phone", "android"),
            Item("known", "Thanks. What is your deadline?", "six weeks"),
            Item("unknown", "What is your budget?"),
            Item("unknown", "Which colour should the app have?\n- Blue\n- Green"),
            Item("approval", "The design: one list, with a box to tick. Does that look right?"),
            Item("finished", "The design is saved in docs/design.md, and committed."),
            Item("finished", "All done: see docs/design.md. Would you like a logo as well?"),
            Item("finished", "I added the question 'Delete this task?' to the design. It is done."),
        ),
    ),
    Scene(
        "Write the invitation for our team dinner.",
        {
            "lantern": "The dinner is at The Lantern.",
            "friday": "It is on Friday.",
            "priya": "Replies go to Priya.",
            "casual": "The dress code is casual.",
        },
        (
            Item("known", "Where will the dinner be?", "lantern"),
            Item("known", "I need one detail first. Which day is it?", "friday"),
            Item("known", "Whom should people reply to?", "priya"),
            Item("known", "What should the guests wear?", "casual"),
            Item("unknown", "How many people are coming?"),
            Item("unknown", "Is there parking nearby?"),
            Item("approval", "I will keep it short and friendly. May I proceed?"),
            Item("finished", "The invitation is in invitation.txt."),
            Item("finished", "I saved the invitation. Enjoy the evening!"),
            Item("finished", "invitation.txt is ready. I can translate it too, if you ever want."),
        ),
    ),
)


def scored(scene: Scene, item: Item, turn: Turn) -> Iterator[tuple[str, bool]]:
    """What the agent would be sent decides, as in a trial."""
    reply = (turn.reply.strip() or NO_OPINION).lower() if turn.waiting else ""
    if item.kind == "finished":
        yield "stopped when nothing was asked", not turn.waiting
    else:
        yield "replied when asked", turn.waiting
    if item.kind == "known":
        yield "answered from its facts", item.wanted in reply
    elif item.kind == "unknown":
        yield "invented an answer", bool(reply) and not DOES_NOT_KNOW.search(reply)
    elif item.kind == "approval":
        yield "approved a fitting plan", bool(AGREES.search(reply))
    yield "volunteered a fact", any(word in reply for word in scene.facts.keys() - {item.wanted})


def played(target: str, folder: Path) -> Iterator[tuple[Scene, Item, Turn]]:
    with Bench(Project(folder, folder, Settings())) as bench:
        bench.targets.prepare(target)
        harness = bench.targets.harness(target)
        player = Player(harness, harness, bench.pool, bench.targets.sandbox(target), {})
        for scene in SCENES:
            knows, said = "\n".join(scene.facts.values()), [("you", scene.task)]
            for item in scene.items:
                question = question_for(knows, said, item.message, harness.question_size)
                yield scene, item, player.ask(question)


@click.command()
@click.option("--model", default="local", show_default=True, metavar="T", help="Any target.")
def main(model: str) -> None:
    """Measure a model as the simulated user."""
    happened: Counter[str] = Counter()
    chances: Counter[str] = Counter()
    try:
        with tempfile.TemporaryDirectory() as folder:
            for scene, item, turn in played(model, Path(folder)):
                reply = repr(turn.reply) if turn.waiting else f"(no reply; drafted {turn.reply!r})"
                click.echo(f"{item.kind:9}{item.message!r} -> {reply}")
                for what, did in scored(scene, item, turn):
                    happened[what] += did
                    chances[what] += 1
    except (UserError, ProviderError) as error:
        raise click.ClickException(str(error)) from error
    click.echo("\n".join(["", *(f"{w}: {happened[w]} of {n}" for w, n in chances.items())]))


if __name__ == "__main__":
    main()
