"""The command-line options."""

from dataclasses import dataclass

from benchmarks.libraries import get_installed_version


@dataclass(frozen=True)
class Options:
    row_filter: str
    peers: tuple[str, ...]
    scale: float

    def matches_row(self, row_name: str) -> bool:
        return self.row_filter.lower() in row_name.lower()

    def get_skip_reason(self, peer: str) -> str | None:
        """Return the reason that `peer` will not run, or None if it will."""
        if peer not in self.peers:
            return f"{peer} skipped"
        return None if get_installed_version(peer) else f"{peer} not installed"

    def scale_count(self, count: int) -> int:
        return max(1, round(count * self.scale))
