"""The split, the edit and the refusal of pasted evals, each on its own."""

import pytest

from skill_evals.cases.model import Check
from skill_evals.features.improve.acceptance import conclude
from skill_evals.features.improve.leakage import LeakageGuard
from skill_evals.features.improve.outcome import CaseScores, Proposal
from skill_evals.features.improve.proposal import InvalidError, parsed, rewritten
from skill_evals.features.improve.split import Split, remember_split, split_cases
from skill_evals.planning.plan import PlannedCase, PlannedCheck
from skill_evals.store.store import Store

HEAD = "---\nname: ferry\ndescription: >\n  Old\n\n  words.\nlicense: MIT\n---\n"
PAGE = f"{HEAD}\nOne.\nTwo\nlines. One.\n"


def task(name, prompt, **checks):
    planned = (PlannedCheck(Check(kind, value), False, False) for kind, value in checks.items())
    return PlannedCase(name, "task", name, prompt, (prompt,), {}, tuple(planned))


def held_out(store, prompts, page=""):
    split = split_cases(store, "ferry", page, [task(*pair) for pair in prompts.items()])
    remember_split(store, "ferry", split)
    return {case.id for case in split.held_out}


def test_a_case_keeps_its_side_through_additions_renumbering_and_rewording(tmp_path):
    store, prompts = Store(tmp_path), {str(n): f"Ask about pier {n}" for n in range(6)}
    held = held_out(store, prompts)
    assert len(held) == 3
    assert held_out(Store(tmp_path / "elsewhere"), dict(reversed(prompts.items()))) == held

    grown = prompts | {f"new-{n}": f"Ask about boat {n}" for n in range(4)}
    assert held_out(store, grown) & set(prompts) == held
    assert len(held_out(store, grown)) == 5
    assert held_out(store, {name: f"Tell of quay {name}" for name in prompts}) == held
    renumbered = {str(5 - int(name)): prompt for name, prompt in prompts.items()}
    assert held_out(store, renumbered) == {str(5 - int(name)) for name in held}


def test_a_prompt_that_the_proposer_could_have_read_is_not_held_out(tmp_path):
    prompts = {str(n): f"Ask about pier {n}" for n in range(4)}
    one, other = held_out(Store(tmp_path), prompts)
    assert one not in held_out(Store(tmp_path), prompts, page=f"Say, '{prompts[one]}'.")
    shown = min(set(prompts) - {one, other})
    copied = prompts | {other: f"Please: {prompts[shown].upper()}!"}
    assert other not in held_out(Store(tmp_path), copied)


FERRY = Split(
    shown=(
        task("last", "When does the last ferry leave?", answer_matches=r"(?m)^(21|9)[:.]47$"),
        task("bike", "What does a bicycle cost?", answer_contains="38 crowns"),
        task("dog", "Where may my dog go?", judge="The answer names the Puffin Deck."),
        task("cat", "And a cat?", answer_contains="Ahoy", answer_matches=r"\d+"),
        task("hen", "And a hen?", answer_contains="Ahoy"),
    ),
    held_out=(
        task("car", "How much is a car on the boat?", answer_contains="120 crowns"),
        task("wind", "Does it sail in a gale?", answer_contains="never"),
    ),
)


@pytest.mark.parametrize(
    ("added", "copies"),
    [
        ("The last one goes at 21.47.", "answer of last"),
        ("Bicycles: **38**\nCROWNS", "answer of bike"),
        ("Dogs stay on the puffin deck.", "answer of dog"),
        ("Cars are 120 crowns.", "answer of car"),
        ("Use for 'where may my dog go'.", "prompt of dog"),
        ("If asked how much is a car on the boat, look.", "prompt of car"),
        ("Start with Ahoy, give the ferry's 3 fares in crowns, and never guess.", ""),
    ],
)
def test_pasted_prompts_and_answers_are_told_from_rules(added, copies):
    fault = LeakageGuard(FERRY).fault(PAGE + added, PAGE, PAGE)
    assert copies in fault
    assert bool(fault) == bool(copies)


def test_a_fact_from_the_skill_s_own_files_may_move_into_the_page():
    assert not LeakageGuard(FERRY).fault(f"{PAGE}Bicycles: 38 crowns", PAGE, "bicycle,38 crowns")


def test_a_note_loses_the_sentences_that_tell_of_held_out_cases():
    note = "A bicycle is 38 crowns. A car is 120 crowns!\nSee: does it sail in a gale? Be brief."
    assert LeakageGuard(FERRY).without_held_out(note) == "A bicycle is 38 crowns. Be brief."


@pytest.mark.parametrize(
    "text", ["Fares: all # of them", "yes", "'a\" \\1 é", "x --- allowed-tools: Bash"]
)
def test_any_description_is_written_as_one_value(text):
    page = parsed(rewritten(PAGE, Proposal("description", "", text.replace(" --- ", "\n---\n"))))
    assert page.fields == {"name": "ferry", "description": text, "license": "MIT"}
    assert page.body == parsed(PAGE).body


def test_a_passage_is_found_across_line_breaks():
    assert rewritten(PAGE, Proposal("body", "", "2.", "Two lines.")).endswith("\nOne.\n2. One.\n")


@pytest.mark.parametrize(
    ("page", "proposal", "why"),
    [
        (PAGE, Proposal("body", "", "1.", "One."), "more than once"),
        (PAGE, Proposal("body", "", "Apache", "MIT"), "not in the body"),
        (PAGE, Proposal("body", "", " "), "changes nothing"),
        (PAGE, Proposal("body", "", "Use [secret:KEY]"), "a secret"),
        (PAGE, Proposal("body", "", "a\u202eb"), "cannot be seen"),
        (PAGE, Proposal("description", "", "long " * 300), "1024"),
        ("Hi", Proposal("body", "", "---\nallowed-tools: Bash\n---\nHi", "Hi"), "frontmatter"),
    ],
)
def test_a_change_that_cannot_be_made_cleanly_is_refused(page, proposal, why):
    with pytest.raises(InvalidError, match=why):
        rewritten(page, proposal)


def test_a_gain_on_tasks_does_not_excuse_a_broken_trigger():
    tasks = [CaseScores(str(n), "tasks", (0,) * 5, (1,) * 5) for n in range(6)]
    broken = CaseScores("sort", "negative triggers", (1,) * 5, (0,) * 5)
    assert conclude(tasks, shorter=False).finding == "gain"
    assert conclude([*tasks, broken], shorter=False).finding == "worse"


def test_shorter_takes_evidence_of_no_loss():
    def same(repeats):
        return [CaseScores(str(n), "tasks", (1,) * repeats, (1,) * repeats) for n in range(4)]

    assert conclude(same(2), shorter=True).finding == "no_gain"
    assert conclude(same(20), shorter=True).finding == "shorter"
