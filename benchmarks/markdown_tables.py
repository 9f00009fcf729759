"""Printing of Markdown tables, one row at a time."""


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*column_names: str) -> None:
    """Start a table, after a blank line."""
    print()
    print_row(*column_names)
    print("|---" * len(column_names) + "|")
