"""What `impact` would print of an answer."""

import json

from dbt_oci_lineage.answers.gate import output as of_gate
from dbt_oci_lineage.answers.gate.comparison import Comparison
from dbt_oci_lineage.answers.impact import layout
from dbt_oci_lineage.answers.impact import output as of_question


def as_text(answer):
    return layout.as_text(_output(answer).page(answer))


def as_markdown(answer):
    return layout.as_markdown(_output(answer).page(answer))


def as_json(answer):
    return json.dumps(_output(answer).as_json(answer))


def _output(answer):
    return of_gate if isinstance(answer, Comparison) else of_question
