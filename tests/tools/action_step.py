"""usage: action_step.py ACTION_YML STEP. Prints the script of the action's step of that name, and writes
action_steps.yml: the action's steps as a workflow, since actionlint checks the steps of workflows only."""

import json
import sys
from pathlib import Path

import yaml

action = yaml.safe_load(Path(sys.argv[1]).read_text())
steps = action["runs"]["steps"]
inputs = {name: {"type": "string"} for name in action["inputs"]}
workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"job": {"runs-on": "ubuntu-latest", "steps": steps}}}
Path("action_steps.yml").write_text(json.dumps(workflow))
print(next(step["run"] for step in steps if step["name"] == sys.argv[2]))
