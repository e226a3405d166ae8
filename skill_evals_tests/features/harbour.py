"""A skill with one needed, one harmful, two mutually redundant and six idle sections."""

from skill_evals_tests.scripted import LoadSkill, Say

IDLE = {f"Lore {n}": "The harbour is old, and gulls nest on its wall. " * n for n in range(1, 7)}
SECTIONS = {
    **dict(list(IDLE.items())[:3]),
    "Greeting": "Every greeting starts with the word Ahoy.",
    "Manners": "Leave the name out of a greeting, to keep it short.",
    "Tides": "High water is at noon, as the almanac has it for every day of the year.",
    **dict(list(IDLE.items())[3:]),
    "Reminder": "High water is at noon.",
}
CASES = [
    {
        "name": "ada",
        "prompt": "Greet Ada",
        "checks": [{"answer_contains": "Ahoy"}, {"answer_contains": "Ada"}],
    },
    {"name": "tide", "prompt": "When is high water?", "checks": [{"answer_contains": "noon"}]},
]


def body(sections):
    return "# Greeter\n\n" + "\n\n".join(
        f"## {h}\n\n{text.strip()}" for h, text in sections.items()
    )


def sailor(request):
    if request.step == 0 and request.offers("greeter"):
        return LoadSkill("greeter")
    if "high water?" in request.prompt:
        return Say("At noon" if "is at noon" in request.text else "No idea")
    word = "Ahoy" if "word Ahoy" in request.text else "Hello"
    return Say(word if "Leave the name out" in request.text else f"{word} Ada")
