"""Finds causal profiles in files and folders, and tells their kind by their content."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable
from glob import glob
from io import BytesIO
from pathlib import Path

from rangesvc._util import unpacked
from rangesvc.causal.profiles._coz_reader import HEAD_BYTES, decode, is_coz, read_coz
from rangesvc.causal.profiles._rocprof_reader import is_rocprof, read_rocprof
from rangesvc.causal.profiles._trials import NotAProfileError, Profile, ProfileError, Trial

_SUFFIXES = (".coz", ".json", ".coz.gz", ".json.gz")
_PIECE_BYTES = 1 << 20
#: A profile is read whole.
_MAX_BYTES = 2 << 30


def read_profiles(
    paths: Iterable[str], recursive: bool, warn: Callable[[str], None]
) -> dict[Path, list[Trial]]:
    """Every profile that was found. One that repeats another has no trials."""
    profiles: dict[Path, Profile] = {}
    for path in map(Path, paths):
        if path.is_dir():
            profiles |= _read_found(path, path.rglob("*") if recursive else path.iterdir(), recursive)
        elif not path.exists() and (matches := glob(str(path), recursive=recursive)):
            profiles |= _read_found(path, map(Path, matches), recursive)
        else:
            profiles[path] = _read_file(path)
    trials: dict[Path, list[Trial]] = {}
    originals: dict[str, Path] = {}
    for path in sorted(profiles, key=lambda path: (".json" not in path.suffixes, path)):
        trials[path] = []
        # rocprof-sys writes the same experiments to NAME.json and NAME.coz.
        stem = os.path.realpath(path).removesuffix(".gz").removesuffix(".json").removesuffix(".coz")
        original = originals.setdefault(stem, path)
        if original != path and _durations(profiles[path]) <= _durations(profiles[original]):
            warn(f"{path}: left out, since {original} holds the same experiments")
            continue
        trials[path] = profiles[path].trials
        for reason, times in profiles[path].skipped.items():
            warn(f"{path}: skipped: {reason} ({times:,})")
    return trials


def read_own_profile(output: Path) -> list[Trial]:
    """The trials so far in the file that a run adds to, which must be plain .coz text or not exist."""
    try:
        with output.open("rb") as file:
            head = file.read(HEAD_BYTES)
            if not is_coz(decode(head)):
                raise ProfileError(f"{output}: not a .coz file, so nothing is added; name another with -o")
            return read_coz(decode(head + file.read()), str(output)).trials
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ProfileError(f"{output}: {error.strerror}") from None


def _durations(profile: Profile) -> set[tuple[float, int]]:
    return {(trial.speedup, trial.duration_ns) for trial in profile.trials}


def _read_found(place: Path, found: Iterable[Path], recursive: bool) -> dict[Path, Profile]:
    """`place` is a folder or a quoted pattern, so other kinds of file are to be expected."""
    profiles = {}
    for path in found:
        if path.name.lower().endswith(_SUFFIXES) and path.is_file():
            try:
                profiles[path] = _read_file(path)
            except NotAProfileError:
                if ".coz" in path.suffixes and not path.name.startswith("."):
                    raise
    if not profiles:
        hint = "" if recursive else ". -r searches its subfolders too"
        raise ProfileError(f"{place}: holds no .coz file and no causal JSON{hint}")
    return profiles


def _read_file(path: Path) -> Profile:
    skipped: Counter[str] = Counter()
    with path.open("rb") as file:
        seekable = file if file.seekable() else BytesIO(file.read())
        content = unpacked(seekable, str(path), skipped, _PIECE_BYTES, ProfileError)
        head = b""
        for piece in content:  # a huge trace in the same folder is read no further than this
            head += piece
            if len(head) >= HEAD_BYTES:
                break
        opening = decode(head[:HEAD_BYTES])
        if not is_rocprof(opening) and not is_coz(opening):
            raise NotAProfileError(
                f"{path}: not a causal profile: neither tab-separated .coz records in UTF-8, "
                "nor the causal JSON of rocprof-sys or omnitrace"
            )
        whole, size = [head], len(head)
        for piece in content:
            whole.append(piece)
            size += len(piece)
            if size > _MAX_BYTES:
                raise ProfileError(f"{path}: over the limit of {_MAX_BYTES >> 30} GiB, decompressed")
    read = read_rocprof if is_rocprof(opening) else read_coz
    profile = read(decode(b"".join(whole)), str(path))
    profile.skipped += skipped
    return profile
