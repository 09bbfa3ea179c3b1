"""What a task knows about the label sheets of its field."""


class SheetConventions:
    """Knows no finding. A task subclasses this to give its headings and its public sheets."""

    def names_finding(self, heading: str) -> bool:
        """Whether a label column with this heading calls for the task."""
        return False

    def names_any(self, heading: str) -> bool:
        """Whether, among several label columns, this one says if there is any finding at all."""
        return heading.strip().casefold() == "any"

    def names_only_finding(self, heading: str) -> bool:
        """Whether the heading names the finding and nothing more, such as its history or size."""
        return False

    def names_absence(self, heading: str) -> bool:
        """Whether 1 or yes under this heading means that the finding is absent."""
        return False
