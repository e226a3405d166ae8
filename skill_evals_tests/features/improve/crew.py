"""A scripted agent, reviewer and proposer for a skill that greets a ship's crew."""

import json

from skill_evals_tests.author import DESCRIPTION, Ran
from skill_evals_tests.scripted import LoadSkill, Reply, Say

NAMES = ("Ada", "Grace", "Edsger", "Barbara")
TASKS = [
    {"name": n.lower(), "prompt": f"Greet {n} at the quay", "checks": [{"answer_contains": "Ahoy"}]}
    for n in NAMES
]
TRIGGERS = [
    *(
        {"name": n, "prompt": f"Greet the new {n}", "should_trigger": True}
        for n in ("cook", "mate")
    ),
    *({"name": n, "prompt": f"Sort these {n}", "should_trigger": False} for n in ("ropes", "maps")),
]
VAGUE = "Helps with various things."
WRONG = "Every greeting starts with the word Hello."
MENDS_BODY = {"old": "the word Hello", "new": "the word Ahoy"}
MENDS_DESCRIPTION = {"new": DESCRIPTION}


def agent(request):
    """Loads the skill if its description fits, and says what the body tells it to."""
    listing = json.dumps(request.body.get("tools"))
    fits = "Always" in listing or ("Greets" in listing and "Greet " in request.prompt)
    if request.step == 0 and request.offers("greeter") and fits:
        return LoadSkill("greeter")
    return Say("Ahoy there" if "word Ahoy" in request.text else "Hello")


def is_proposal(request):
    return bool(request.schema) and "new" in request.schema["properties"]


class Crew:
    """Makes the proposals in turn, and then the last again."""

    def __init__(self, *proposals, agent=agent, fault="agent"):
        self.proposals, self.agent, self.fault = list(proposals), agent, fault

    def __call__(self, request):
        if not request.schema:
            return self.agent(request)
        fields = request.schema["properties"]
        if "summary" in fields:
            task = request.prompt.partition("<task>\n")[2].partition("\n")[0]
            return Reply({"summary": f"Asked to {task}, it answered at once."})
        if "fault" in fields:
            return Reply({"evidence": "It used another word.", "fault": self.fault})
        proposal = self.proposals.pop(0) if len(self.proposals) > 1 else self.proposals[0]
        return Reply(dict.fromkeys(fields, "") | {"reason": "It is unclear."} | proposal)


def improve(author, *arguments):
    seen = len(author.model.requests)
    result = author.cli("improve", "--json", "--confirm-runs", 3, *arguments)
    ran = Ran(result, author.model.requests[seen:])
    assert ran.json, ran.stderr
    ran.proposals = [request for request in ran.questions if is_proposal(request)]
    ran.results = [one["result"] for one in ran.json["rounds"]]
    return ran
