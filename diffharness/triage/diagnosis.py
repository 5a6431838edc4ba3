"""What is named as the cause of a finding."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnosis:
    #: Findings whose causes have one name are shown together.
    name: str
    cause: str
    remedy: str = ""
