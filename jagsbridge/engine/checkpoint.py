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

from jagsbridge.arrays import Arrays
from jagsbridge.engine.messages import Chunk, Job, Setup, State
from jagsbridge.engine.run import Run
from jagsbridge.errors import DataError, warn

_SECONDS_BETWEEN = 1.0
# Writing may take this share of the time at most.
_OVERHEAD = 0.02
# The workers have a chunk in hand, so a short wait for the disk holds nothing up.
_FREE_SECONDS = 0.2
# Keys of run.json. Each completes the message "... differs in its".
_JOB = "rewritten model, as another version or machine can make it"
_INITS = "drawn initial values"
_N_DOUBLINGS = "n_doublings"


def digest(*parts: object) -> str:
    """Return a fingerprint of text, numbers and arrays."""
    found = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            # NaNs differ in their bits.
            found.update(repr(part.shape).encode() + np.where(np.isnan(part), np.nan, part).tobytes())
        else:
            found.update(repr(part).encode())
    return found.hexdigest()


def digest_values(values: Arrays) -> str:
    return digest(*(part for name in sorted(values) for part in (name, values[name])))


def _digest_job(job: Job) -> str:
    monitors = [part for monitor in job.monitors for part in (monitor.name, monitor.cells)]
    return digest(job.code, digest_values(job.data), job.factories, *monitors)


class Checkpoint:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise ValueError(f"checkpoint must name a folder; it is {folder!r}.")
        self.folder = Path(folder).expanduser()
        self.identity: dict[str, Any] = {}
        # For each chain, the iteration that is on disk and the checksum of each monitor's draws.
        self._written: dict[int, tuple[int, list[int]]] = {}
        self._due = 0.0
        self._is_failing = False

    def recorded(self) -> dict[str, Any]:
        """Return what run.json holds, which is nothing if there is none yet."""
        path = self.folder / "run.json"
        try:
            return dict(json.loads(path.read_text())) if path.exists() else {}
        except (OSError, ValueError, TypeError) as error:
            raise self._damaged(error) from None

    def identify(self, identity: dict[str, object]) -> None:
        """Add to the facts that a later call must share in order to resume the run."""
        self.identity |= identity

    def n_doublings(self) -> int:
        """Return how often the recorded run had begun again, with a wider sum over its counts."""
        return int(self.recorded().get(_N_DOUBLINGS, 0))

    def start_wider(self, n_doublings: int) -> None:
        self.clear()
        self.identity[_N_DOUBLINGS] = n_doublings

    def holds(self, job: Job) -> bool:
        """Whether the folder's run is of this job."""
        return self.recorded().get(_JOB) == _digest_job(job)

    def first_drawn(self, inits: list[Arrays]) -> list[Arrays]:
        """Return the initial values that the run began with, since a function may give others each time."""
        listed = [{name: value.tolist() for name, value in chain.items()} for chain in inits]
        text = self.recorded().get(_INITS, json.dumps(listed))
        self.identity[_INITS] = text
        chains = [{name: np.array(value) for name, value in chain.items()} for chain in json.loads(text)]
        return chains if len(chains) == len(inits) else inits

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
            self._check_same_run(run.job)
            self._restore(run)
            is_new = run.setup is None
            yield
            self._save(run)
            if run.is_unsound or (is_new and run.failed_to_start):
                self.clear()
        finally:
            lock.release()

    def save_if_due(self, run: Run) -> None:
        began = time.monotonic()
        cpu = time.thread_time()
        if began >= self._due:
            self._save(run)
            cost = max(time.thread_time() - cpu, time.monotonic() - began - _FREE_SECONDS)
            self._due = began + max(_SECONDS_BETWEEN, cost / _OVERHEAD)

    def _check_same_run(self, job: Job) -> None:
        self.identity[_JOB] = _digest_job(job)
        recorded = self.recorded()
        changed = [key for key, value in self.identity.items() if recorded and recorded.get(key) != value]
        if changed:
            raise ValueError(
                f"The checkpoint {self.folder} holds a run that differs in its {changed[0]}. "
                "Make the same call to resume it, or name another folder. Nothing was changed."
            )
        if not recorded and any(self.folder.glob("chain-*")):
            raise self._damaged("run.json is missing")

    def _restore(self, run: Run) -> None:
        for chain in range(len(run.states)):
            self._written[chain] = 0, [0] * len(run.job.monitors)
            if (path := self.folder / f"chain-{chain}.npz").exists():
                try:
                    run.add(chain, self._read(run, chain, path))
                except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
                    raise self._damaged(error) from None

    def _read(self, run: Run, chain: int, path: Path) -> Chunk:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            notes = json.loads(stored["_notes"].item())
            values = {name: stored[f"_{at}"] for at, name in enumerate(notes["names"])}
            state = State(values, stored["_rng"], notes["iteration"])
        draws = []
        for at, shape in enumerate(notes["shapes"]):
            size = (run.job.draws_by(state.iteration), *shape)
            draws.append(np.fromfile(self._draws_path(chain, at), count=int(np.prod(size))).reshape(size))
            if zlib.crc32(draws[-1].ravel().data) != notes["checksums"][at]:
                raise ValueError(f"the draws of chain {chain + 1} have changed")
        self._written[chain] = state.iteration, notes["checksums"]
        return Chunk(state, draws, setup=Setup(**notes["setup"]))

    def _save(self, run: Run) -> None:
        try:
            for chain, state in enumerate(run.states):
                if state.iteration > self._written[chain][0] and run.setup:
                    self._write(run, chain, run.setup)
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                warn(
                    f"Cannot write the checkpoint {self.folder}: {error.strerror}. "
                    "Sampling goes on, in memory."
                )
            self._is_failing = True

    def _write(self, run: Run, chain: int, setup: Setup) -> None:
        """Save one chain's new draws and its state."""
        if not (self.folder / "run.json").exists():
            with self._replacing("run.json") as file:
                file.write(json.dumps(self.identity).encode())
        state = run.states[chain]
        written, earlier = self._written[chain]
        start, stop = run.job.draws_by(written), run.job.draws_by(state.iteration)
        checksums = list(earlier)
        for at, store in enumerate(run.draws):
            fresh = store[chain, start:stop].ravel().data
            with self._draws_path(chain, at).open("ab") as file:
                # A kill or a full disk may have left bytes that no state file counts.
                file.truncate(store[chain, :start].nbytes)
                file.write(fresh)
                _flush(file)
            checksums[at] = zlib.crc32(fresh, earlier[at])
        notes = {
            "iteration": state.iteration,
            "names": list(state.values),
            "shapes": [store.shape[2:] for store in run.draws],
            "checksums": checksums,
            "setup": asdict(setup),
        }
        arrays: dict[str, Any] = {f"_{at}": value for at, value in enumerate(state.values.values())}
        with self._replacing(f"chain-{chain}.npz") as file:
            np.savez(file, _notes=json.dumps(notes), _rng=state.rng, **arrays)
        self._written[chain] = state.iteration, checksums

    def clear(self) -> None:
        """Forget the chains, so that the folder is free for another plan or a corrected call."""
        for path in [*self.folder.glob("chain-*"), self.folder / "run.json"]:
            path.unlink(missing_ok=True)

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
