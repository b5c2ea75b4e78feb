"""`coatprint doctor`."""

import argparse
from collections import Counter
from collections.abc import Iterator

from coatprint.cli.run import settings_of
from coatprint.doctor.examination import Examination, guarded
from coatprint.doctor.findings import Finding
from coatprint.errors import CoatprintError, redact


def main(options: argparse.Namespace) -> None:
    def examine() -> Iterator[Finding]:
        settings = settings_of(options, "http")
        return Examination(settings, options.config, options.seconds, options.out).findings()

    levels = Counter[str]()
    for finding in guarded("settings", examine):
        levels[finding.level] += 1
        print(redact(f"{finding.level:<5} {finding.subject}: {finding.text}"), flush=True)
    if levels["FAIL"]:
        raise CoatprintError(f"{levels['FAIL']} of the checks failed. Each says above what to do.")
