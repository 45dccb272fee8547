"""Each patient's CT scans, in the order of their dates."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING

from lungseg_app.errors import InputError
from lungseg_app.imaging import Modality
from lungseg_app.store.table import NAME, is_missing

if TYPE_CHECKING:
    from lungseg_app.store.cases import Case

# More are likely to be many people, whom an anonymiser gave one id.
MAX_SCANS = 30
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d))(?:[ T].*)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(?: .*)?")


def read_date(text: str) -> date:
    """As ISO, DICOM or a spreadsheet writes it. With dots the day is first; otherwise only one order may fit."""
    orders = []
    if match := _YEAR_FIRST.fullmatch(text):
        orders = [[part for part in match.groups() if part]]
    elif match := _YEAR_LAST.fullmatch(text):
        orders = [[match[4], match[3], match[1]], [match[4], match[1], match[3]]][: 1 if match[2] == "." else 2]
    dates = set()
    for order in orders:
        with suppress(ValueError):
            dates.add(date(*map(int, order)))
    if len(dates) != 1:
        raise InputError(f"its date {text!r} is {'ambiguous' if dates else 'no date'}; write it as 2025-06-30")
    return dates.pop()


@dataclass
class Timelines:
    """``scans`` has those of each patient who was scanned on more than one day.

    ``problems`` name the scans that are left out of those patients' timelines, or that keep a patient from having one.
    """

    scans: dict[str, list[Case]] = field(default_factory=dict)
    dates: dict[str, date] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, cases: Iterable[Case]) -> Timelines:
        found, by_patient = cls(), defaultdict(list)
        for case in (case for case in cases if case.modality is Modality.CT):
            by_patient[case.source.patient].append(case)
        for patient, own in by_patient.items():
            dated = [case for case in own if len(own) > 1 and found._add_date(case)]
            if len({found.dates[case.id] for case in dated}) < 2:
                continue
            if len(dated) > MAX_SCANS:
                found.problems.append(
                    f"patient {patient}: expected up to {MAX_SCANS} scans to follow, got {len(dated)}"
                )
            else:
                found.scans[patient] = sorted(dated, key=lambda case: (found.dates[case.id], case.id))
        return found

    def _add_date(self, case: Case) -> bool:
        cell = case.source.row.columns.get("date")
        try:
            if text := case.source.dicom_date if is_missing(cell) else cell:
                self.dates[case.id] = read_date(text)
            elif not case.source.row.phantom:
                raise InputError(f"it has no date; give it one in the column date of {NAME}")
        except InputError as error:
            self.problems.append(f"{case.id}: {error}")
        return case.id in self.dates

    def before(self, case: Case) -> list[Case]:
        scans = self.scans.get(case.source.patient, [])
        return next((scans[:position] for position, scan in enumerate(scans) if scan.id == case.id), [])
