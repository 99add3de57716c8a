"""The commands' names, each with its line of help. The script imports this before dbt starts, so it stays light."""

from dbt_oci_lineage.dbt.command import WRAPPED_COMMANDS

DBT_COMMANDS = {name.split()[0]: f"Run `dbt {name}`, then deliver its lineage." for name in WRAPPED_COMMANDS}
SECTIONS = {
    "Run dbt, and deliver its lineage": DBT_COMMANDS,
    "Ask": {
        "health": "Show what failed, what is stale, and what to run again.",
        "changes": "Show what changed in production's tables and sources, and when.",
        "impact": "Show what a change breaks, or where data comes from.",
        "graph": "Write the lineage as a page, a chart or a spreadsheet.",
    },
    "Publish": {
        "sync": "Publish the project as it stands, building nothing.",
        "annotate": "Write descriptions, tags and health into the catalog.",
        "send-events": "Send the lineage of a finished run.",
        "publish": "Send any producer's OpenLineage events to the catalog.",
        "status": "Show whether the lineage arrived.",
        "outbox": "List, send or delete undelivered events.",
    },
    "Set up": {
        "setup": "Find the catalog and its data asset, and write dbt_oci.yml.",
        "doctor": "Check the set-up, and name each fix.",
        "shared-state": "Delete old history, or a project, from shared state.",
    },
}
SUMMARIES = {name: text for section in SECTIONS.values() for name, text in section.items()}

OWN_COMMANDS = frozenset(SUMMARIES.keys() - DBT_COMMANDS.keys())
