"""The graph as a Mermaid flowchart, which GitHub and GitLab draw in a pull request."""

import re

from dbt_oci_lineage.report.graph import Graph


def render(graph: Graph) -> str:
    ids = {id: f"t{place}" for place, id in enumerate(graph.tables)}
    exposures = dict.fromkeys(exposure for table in graph.tables.values() for exposure in table.exposures)
    exposure_ids = {exposure: f"e{place}" for place, exposure in enumerate(exposures)}
    lines = [f'{id}(["{_text(exposure.name)}"])' for exposure, id in exposure_ids.items()]
    for id, table in graph.tables.items():
        has_failed = table.status == "failed" or any(check.status == "fail" for check in table.checks)
        lines.append(f'{ids[id]}["{_text(table.label)}"]' + ":::failed" * has_failed)
        lines += [f"{ids[parent]} --> {ids[id]}" for parent in table.parents if parent in ids]
        lines += [f"{ids[id]} -.-> {exposure_ids[exposure]}" for exposure in table.exposures]
    lines.append("classDef failed stroke:#c62828,stroke-width:2px")
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)


def _text(label: str) -> str:
    return re.sub(r"[^\w .-]", lambda found: f"#{ord(found[0])};", label)
