"""A folder from which a killed run resumes.

`run.json` says which run it holds. Each chain has a file of raw draws per monitor, which only grows,
and a state file, replaced whole, that says how many of those draws count.
"""

import hashlib
import json
import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jagsbridge.engine.records import Chunk, Setup, State
from jagsbridge.engine.run import Run
from jagsbridge.errors import DataError, warn

_SECONDS_BETWEEN = 1.0
# Writing may take this share of the time at most.
_OVERHEAD = 0.02


def digest(*parts: object) -> str:
    """A fingerprint of text, numbers and arrays."""
    found = hashlib.sha256()
    for part in parts:
        found.update(
            repr(part.shape).encode() + part.tobytes()
            if isinstance(part, np.ndarray)
            else repr(part).encode()
        )
    return found.hexdigest()


class Checkpoint:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        # What must be the same for a call to resume, by the name that a refusal gives it.
        self.identity: dict[str, Any] = {}
        self._written: list[int] = []
        self._checksums: dict[tuple[int, int], int] = {}
        self._due = 0.0
        self._is_failing = False

    def recorded(self) -> dict[str, Any]:
        path = self.folder / "run.json"
        try:
            return dict(json.loads(path.read_text())) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise self._damaged(error) from None

    @contextmanager
    def recording(self, run: Run) -> Iterator[None]:
        """Hold the folder, fill the run with what it has, and write to it a last time at the end."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.folder / "run.lock")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise ValueError(
                f"Another run is using the checkpoint {self.folder}. Wait, or name another folder."
            ) from None
        except OSError as error:
            raise ValueError(f"Cannot use {self.folder} as a checkpoint folder: {error.strerror}.") from None
        try:
            self._claim(run)
            self._restore(run)
            yield
            self._save(run)
        finally:
            lock.release()

    def note(self, run: Run) -> None:
        if (began := time.monotonic()) >= self._due:
            self._save(run)
            self._due = began + max(_SECONDS_BETWEEN, (time.monotonic() - began) / _OVERHEAD)

    def _claim(self, run: Run) -> None:
        job = run.job
        monitors = [part for monitor in job.monitors for part in (monitor.name, monitor.cells, monitor.every)]
        identity = self.identity | {"jagsbridge version": digest(job.code, *job.data.values(), *monitors)}
        if recorded := self.recorded():
            if changed := next((key for key, value in identity.items() if recorded.get(key) != value), None):
                raise ValueError(
                    f"The checkpoint {self.folder} holds a run that differs in its {changed}. "
                    "Make the same call to resume it, or name another folder. Nothing was changed."
                )
        elif any(self.folder.glob("chain-*")):
            raise self._damaged("run.json is missing")
        else:
            with self._replacing("run.json") as file:
                file.write(json.dumps(identity).encode())

    def _restore(self, run: Run) -> None:
        for chain in range(len(run.states)):
            if (path := self.folder / f"chain-{chain}.npz").exists():
                try:
                    run.add(chain, self._read(run, chain, path))
                except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
                    raise self._damaged(error) from None
        self._written = [state.iteration for state in run.states]

    def _read(self, run: Run, chain: int, path: Path) -> Chunk:
        with np.load(path, allow_pickle=False) as stored:
            notes = json.loads(stored["_notes"].item())
            values = {name: stored[f"_{at}"] for at, name in enumerate(notes["names"])}
            state = State(values, stored["_rng"], notes["iteration"])
        draws = []
        for at, shape in enumerate(notes["shapes"]):
            size = (run.job.rows(run.job.monitors[at], run.job.draws_by(state.iteration)), *shape)
            draws.append(np.fromfile(self._draws_path(chain, at), count=int(np.prod(size))).reshape(size))
            self._checksums[chain, at] = zlib.crc32(draws[-1].data)
            if self._checksums[chain, at] != notes["checksums"][at]:
                raise ValueError(f"the draws of chain {chain + 1} have changed")
        return Chunk(state, draws, setup=Setup(**notes["setup"]))

    def _save(self, run: Run) -> None:
        try:
            for chain, state in enumerate(run.states):
                if state.iteration > self._written[chain] and run.setup:
                    self._write(run, chain, run.setup)
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                warn(
                    f"Cannot write the checkpoint {self.folder}: {error.strerror}. Sampling goes on, in memory."
                )
            self._is_failing = True

    def _write(self, run: Run, chain: int, setup: Setup) -> None:
        job, state, checksums = run.job, run.states[chain], {}
        for at, (monitor, store) in enumerate(zip(job.monitors, run.draws, strict=False)):
            start, stop = (
                job.rows(monitor, job.draws_by(end)) for end in (self._written[chain], state.iteration)
            )
            fresh = store[chain, start:stop].tobytes()
            with self._draws_path(chain, at).open("ab") as file:
                # A kill or a full disk may have left bytes that no state file counts.
                file.truncate(store[chain, :start].nbytes)
                file.write(fresh)
                _flush(file)
            checksums[chain, at] = zlib.crc32(fresh, self._checksums.get((chain, at), 0))
        notes = {
            "iteration": state.iteration,
            "names": list(state.values),
            "shapes": [store.shape[2:] for store in run.draws],
            "checksums": list(checksums.values()),
            "setup": asdict(setup),
        }
        arrays: dict[str, Any] = {f"_{at}": value for at, value in enumerate(state.values.values())}
        with self._replacing(f"chain-{chain}.npz") as file:
            np.savez(file, _notes=json.dumps(notes), _rng=state.rng, **arrays)
        self._checksums |= checksums
        self._written[chain] = state.iteration

    def _draws_path(self, chain: int, monitor: int) -> Path:
        return self.folder / f"chain-{chain}-{monitor}.draws"

    @contextmanager
    def _replacing(self, name: str) -> Iterator[BinaryIO]:
        draft = self.folder / f"{name}.part"
        with draft.open("wb") as file:
            yield file
            _flush(file)
        draft.replace(self.folder / name)

    def _damaged(self, cause: object) -> DataError:
        return DataError(
            f"The checkpoint {self.folder} is damaged ({cause}). Delete it, or name another folder."
        )


def _flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
