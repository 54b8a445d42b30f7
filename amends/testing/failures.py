"""The two ways in which a case does not pass. Both fail the test."""

from typing import ClassVar


class CaseFailure(AssertionError):
    wording: ClassVar[str]

    def __init__(self, seen: str, mend: str, about: str = "the case") -> None:
        super().__init__(seen, mend, about)
        self.seen, self.mend, self.about = seen, mend, about

    def __str__(self) -> str:
        return f"{self.about} {self.wording}.\nSeen: {self.seen}\nMend: {self.mend}"


class Disproved(CaseFailure):
    """The compensator, `inspect` or the catalog's entry broke the case's promise."""

    wording = "failed"


class NotProven(CaseFailure):
    """The case could not be set up, so it says nothing about the compensator."""

    wording = "is not proven"
