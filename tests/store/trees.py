from pathlib import Path

FORMAT_1 = Path(__file__).parent / "format_1"
"""A store that version 0.1.0 wrote. Every later release must open it, so it is never edited or made again."""


def contents(folder):
    """Every file under the folder, by its path there."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
