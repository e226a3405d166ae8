"""How large and how deep a document may be."""

from skill_evals.documents.files import MAX_BYTES, DocumentError

MAX_DEPTH = 50
MAX_VALUES = 200_000
MAX_REPEATED = 1_000_000


def check_size(document: object, where: object) -> int:
    """Returns the number of its values."""
    level, count, characters = [document], 0, 0
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        count += len(level)
        for value in level:
            if isinstance(value, str):
                characters += len(value.encode())  # also refuses half of a surrogate pair
            elif isinstance(value, dict):
                below += (*value, *value.values())
            elif isinstance(value, list):
                below += value
            if count + len(below) > MAX_VALUES or characters > 4 * MAX_BYTES:
                raise too_many(where)
        if not below:
            return count
        level = below
    raise too_deep(where)


def check_repeated(defaults: object, times: int, where: object) -> None:
    if check_size(defaults, where) * times > MAX_REPEATED:
        limit = f"{MAX_REPEATED:,} values"
        raise DocumentError(where, f"the defaults pass the limit of {limit}, counting each case")


def too_deep(where: object) -> DocumentError:
    return DocumentError(where, f"nested deeper than the limit of {MAX_DEPTH} levels")


def too_many(where: object) -> DocumentError:
    limit = f"{MAX_VALUES:,} values or {4 * MAX_BYTES // 10**6} MB"
    return DocumentError(where, f"larger than the limit of {limit}, counting each use of an alias")
