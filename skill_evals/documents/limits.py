"""How large and how deep a document may be."""

from skill_evals.documents.files import MAX_BYTES, DocumentError

MAX_DEPTH = 50
MAX_VALUES = 200_000


def check_size(document: object, where: object) -> None:
    pending, count, characters = [(document, 0)], 0, 0
    while pending:
        value, depth = pending.pop()
        count += 1
        if depth > MAX_DEPTH:
            raise too_deep(where)
        if count > MAX_VALUES or characters > 4 * MAX_BYTES:
            raise too_many(where)
        if isinstance(value, str):
            characters += len(value.encode())  # also refuses half of a surrogate pair
        elif isinstance(value, dict):
            pending += [(child, depth + 1) for child in (*value, *value.values())]
        elif isinstance(value, list):
            pending += [(child, depth + 1) for child in value]


def too_deep(where: object) -> DocumentError:
    return DocumentError(where, f"nested deeper than the limit of {MAX_DEPTH} levels")


def too_many(where: object) -> DocumentError:
    limit = f"{MAX_VALUES:,} values or {4 * MAX_BYTES // 10**6} MB"
    return DocumentError(where, f"larger than the limit of {limit}, counting each use of an alias")
