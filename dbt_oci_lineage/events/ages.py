"""Ages in options, such as 12h."""

import re
from datetime import date, datetime, timedelta, timezone

from dbt_oci_lineage.events.event import parse_time
from dbt_oci_lineage.util.errors import UserError

EXAMPLES = "such as 30m, 12h, 7d or 2w"
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def age_in(text: str) -> timedelta | None:
    age = re.fullmatch(r"(\d{1,4}) ?([mhdw])", text.strip().lower())
    return timedelta(**{_UNITS[age[2]]: int(age[1])}) if age else None


def time_or_age(option: str, given: date | str | None, now: datetime | None = None) -> datetime | None:
    if (age := age_in(str(given))) is not None:
        return (now or datetime.now(timezone.utc)) - age
    try:
        return parse_time(option, given)
    except UserError as error:
        raise UserError(f"{error} An age, {EXAMPLES}, works too.") from None
