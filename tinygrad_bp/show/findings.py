"""What `gradient_flow` and `check` have to say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One fault: its `kind`, `where` it is, what was seen, and what to do about it."""

    kind: str
    where: str
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message} {self.remedy}"
