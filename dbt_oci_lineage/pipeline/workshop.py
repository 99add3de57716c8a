"""What the invocations of one command share."""

from dbt_oci_lineage.events import Json
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.sql.analyst import Analyst
from dbt_oci_lineage.pipeline.outlets import Outlets
from dbt_oci_lineage.pipeline.summary import Summary


class Workshop:
    def __init__(self, summary: Summary, other_transport: Json | None) -> None:
        self.summary = summary
        self.cache = Cache(summary.settings.state_folder)
        self.analyst = Analyst(self.cache)
        self.outlets = Outlets(summary, other_transport)

    def put_tools_away(self) -> None:
        self.analyst.close()
        self.cache.close()
