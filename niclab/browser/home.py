"""The home page's requests."""

HANDLERS: list[tuple[str, type]] = []
