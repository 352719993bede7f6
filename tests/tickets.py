"""A stand-in for a model that routes the example's tickets."""

import csv
import json

from helpers import ROOT
from servers import completion

with (ROOT / "examples/tickets.csv").open() as file:
    ANSWERS = {row["body"]: json.loads(row["output"]) for row in csv.DictReader(file)}
with (ROOT / "examples/routing.csv").open() as file:
    TEAMS = dict(csv.reader(file))


def route(request):
    """It knows the teams only where the system message lists them. Otherwise it takes all for bugs."""
    messages = json.loads(request.body)["messages"]
    if team := TEAMS.get(messages[-1]["content"]):
        return completion(team if "sales: " in messages[0]["content"] else "bugs")
    answer = next(answer for body, answer in ANSWERS.items() if body in messages[-1]["content"])
    knows_teams = messages[0]["role"] == "system" and '"sales"' in messages[0]["content"]
    reply = json.dumps({"urgent": answer["urgent"], "team": answer["team"] if knows_teams else "bugs"}, indent=1)
    usage = {"prompt_tokens": len(request.body), "completion_tokens": 10}
    return completion(f"Here it is:\n```json\n{reply}\n```", usage=usage)
