"""A first set of cases from the skill's own words, with no model."""

from itertools import cycle

from skill_evals.features.authoring.eval_file import NewCase
from skill_evals.features.authoring.skill_page import SkillPage

COMMENT = (
    "Drafts from `skill-evals init`, made without a model. They run as they are, but they only "
    "echo SKILL.md, so they flatter the skill. Rewrite each prompt as a user would put it, give "
    "it real files, keep the expectations that fit it, and remove `draft: true`."
)
MOST_TRIGGERS = 3
MOST_EXPECTATIONS = 5
# A scaffold has no fixtures, so each task has the agent supply its own material.
EXAMPLES = {
    "small-example": "a small, typical example",
    "awkward-example": "an example with an awkward edge case",
}
UNRELATED = "What is 17% of 2,340? Answer with just the number."


def scaffold(page: SkillPage) -> list[NewCase]:
    requests = list(dict.fromkeys([*page.requests, f"I need help with this: {page.purpose}"]))
    refused = [request for request in page.refused_requests if request not in requests]
    tasks = [
        NewCase(name, {"prompt": _task(request, example), "expectations": _expectations(page)})
        for (name, example), request in zip(EXAMPLES.items(), cycle(requests))
    ]
    negatives = [*refused[: MOST_TRIGGERS - 1], UNRELATED]
    return [*tasks, *triggers(requests[:MOST_TRIGGERS], negatives)]


def triggers(positives: list[str], negatives: list[str]) -> list[NewCase]:
    return [
        NewCase(f"{name}-{number}", {"prompt": prompt, "should_trigger": should})
        for name, prompts, should in (("loads", positives, True), ("stays-out", negatives, False))
        for number, prompt in enumerate(dict.fromkeys(prompts), 1)
    ]


def _task(request: str, example: str) -> str:
    return (
        f"{request.rstrip('.')}. I have no material to hand, so make up {example}, "
        "and do the whole job on it without asking me anything."
    )


def _expectations(page: SkillPage) -> list[str]:
    """Each asks for something shown, so that doing nothing cannot pass."""
    done = [f"The work shows: {one}" for one in page.definition_of_done]
    rules = [f"The work visibly follows: {rule}" for rule in page.rules]
    fallback = "The request is carried out on a concrete example, and not only described."
    return list(dict.fromkeys(done or rules))[:MOST_EXPECTATIONS] or [fallback]
