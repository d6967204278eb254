"""Runs Prometheus's own checker."""

import re
import subprocess
from pathlib import Path

import yaml

from kubejoin.lab.debian import promtool_program

RULES_FOLDER = Path(__file__).parents[2] / "monitoring"


def promtool(*words, text=None):
    """What it prints. It must succeed."""
    done = subprocess.run(
        [promtool_program(), *words], input=text, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def samples(text):
    """A metrics page's values, by name and labels."""
    lines = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, value in lines}


def check_against_rules(source, text):
    """Lint a real metrics page, and see that it has every metric that the rules for its source name."""
    promtool("check", "metrics", text=text)
    (group,) = yaml.safe_load((RULES_FOLDER / f"{source}.rules.yml").read_text())["groups"]
    # A metric's name has an underscore, and is neither a function's nor inside quotes.
    expressions = re.sub(r'"[^"]*"', "", " ".join(rule["expr"] for rule in group["rules"]))
    named = set(re.findall(r"\b[a-z]+_\w+\b(?!\()", expressions))
    assert named and named <= {name.partition("{")[0] for name in samples(text)}
