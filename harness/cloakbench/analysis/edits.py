"""Records from before a user edited their code. A metric or a purifier must be the same for all that it compares."""

from cloakbench.catalog import METRICS
from cloakbench.config.own_files import TABLES
from cloakbench.store.records import OwnCode, Record

EDITED = "It has been edited since those cells were run. Run them again."


def current_code(newest: OwnCode) -> str | None:
    """That of its file, if this is loaded, and otherwise as it was last run."""
    entry = TABLES.get(newest.kind, METRICS).get(newest.name)
    return (entry and entry.own and entry.own.code) or newest.code


def comparable(record: Record, codes: dict[str, str | None]) -> Record | None:
    """Without the scores of an edited metric; under an edited purifier, it is a record of another adversary."""
    edited = {key: part for key, part in record.own.items() if part.code != codes[key] and part.kind != "method"}
    if not edited:
        return record
    if any(part.kind == "purifier" for part in edited.values()):
        return None
    metrics = [part.name for part in edited.values()]
    scores = {name: score for name, score in record.scores.items() if name not in metrics}
    own = {key: part for key, part in record.own.items() if key not in edited}
    not_measured = record.not_measured | dict.fromkeys(metrics, EDITED)
    return record.model_copy(update={"scores": scores, "own": own, "not_measured": not_measured})
