"""The raw figures, and their JSON file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

FORMAT = 1  # rises when a key goes or changes its meaning


class RefusalError(Exception):
    """A request or a file that cannot be used. Its message is for the user."""


@dataclass
class Point:
    """Times are in microseconds per call."""

    size: int
    tutti: float | None = None
    peer: float | None = None
    setting: str | None = None  # the peer's best
    tutti_products: float | None = None
    peer_products: float | None = None
    bytes_in_use: int | None = None
    drawn: str | None = None  # describes a random case


@dataclass
class Series:
    """One case of one launch. Those of equal ranks and variant differ only in their peer."""

    ranks: int
    variant: str
    peer: str
    command: str
    points: list[Point]
    bytes_per_rank: int | None = None


@dataclass
class Machine:
    cpu: str
    cores: int
    gpu: str
    gpus: int
    date: str
    revision: str
    variables: list[str]


@dataclass
class Record:
    """What one run found for one row of the table."""

    machine: Machine
    series: list[Series] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # what the machine or the flags ruled out
    failed: list[str] = field(default_factory=list)
    trial: bool = False  # its sizes or repeats were cut down
    pending: int = 0  # cases that had not run when the file was written

    def is_sound(self) -> bool:
        return bool(self.series) and not self.failed and not self.pending


Figures = dict[str, Record]


def _without_nulls(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs if value is not None}


def _build(kind: Any, fields: dict[str, Any]) -> Any:
    """A later version may have added keys."""
    return kind(**{key: fields[key] for key in fields if key in kind.__dataclass_fields__})


def _read_record(fields: dict[str, Any]) -> Record:
    record: Record = _build(Record, fields)
    record.machine = _build(Machine, fields["machine"])
    record.series = [
        _build(Series, {**series, "points": [_build(Point, point) for point in series["points"]]})
        for series in fields["series"]
    ]
    return record


def load(path: Path) -> Figures:
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        if document["format"] != FORMAT:
            raise RefusalError(f"{path} has format {document['format']}, and this reads {FORMAT}")
        return {name: _read_record(fields) for name, fields in document["rows"].items()}
    except OSError as error:
        raise RefusalError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RefusalError(f"{path} holds no figures of bench/compare ({error!r})") from error


def write_whole(path: Path, content: str | bytes) -> None:
    """Whenever the process ends, the file is the old one or the new one."""
    draft = path.with_name(path.name + ".new")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    except OSError as error:
        raise RefusalError(f"cannot write {path}: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)


def save(figures: Figures, path: Path) -> None:
    rows = {name: asdict(record, dict_factory=_without_nulls) for name, record in figures.items()}
    text = json.dumps({"format": FORMAT, "rows": rows}, indent=1)
    # A line for each point, which lies six levels deep.
    write_whole(path, text.replace("\n       ", " ").replace("\n      }", " }") + "\n")


def _worth(record: Record) -> tuple[bool, bool, bool]:
    return bool(record.series), not record.trial, record.is_sound()


def merge(stored: Figures, fresh: Figures) -> list[str]:
    """Takes the fresh rows, but for any that would replace a better one. Returns those."""
    refused = [
        name for name in fresh if name in stored and _worth(fresh[name]) < _worth(stored[name])
    ]
    stored.update({name: record for name, record in fresh.items() if name not in refused})
    return refused
