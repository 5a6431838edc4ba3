"""The cases that a run's settings select, as IDs, and the way from an ID to its case."""

from __future__ import annotations

import fnmatch
import functools
import itertools
import random
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Set

from .. import registry
from ..errors import UsageError
from ..spec.case import Case
from ..spec.matrix import Family, NoCase, Row
from ..store import vectors
from . import covering
from .settings import Settings

#: How many cases of the full tier a `--case` pattern may miss before its first match.
_MAX_UNMATCHED = 200_000

#: With fewer batches than this for each shard, the cases are dealt one by one.
_BATCHES_A_SHARD = 4
_EVEN_BATCH = 20

_Batch = list[str]


class Selection:
    def __init__(self, settings: Settings, only: Set[tuple[str, str]] | None = None) -> None:
        """`only` has the ops, each with a dtype, to which the selection is narrowed."""
        self._settings, self._only = settings, only
        self._vectors = vectors.Vectors(settings.vectors)
        self._replays = {name: vectors.read_stored(each) for name, each in settings.replays.items()}
        ops = [] if settings.vectors else registry.select(settings.ops) or list(registry.ops())
        named = [op for op in ops if self._may_start(f"{op}-")]
        named = [op for op in named if only is None or any(op == each for each, _ in only)]
        self.families = [family for op in named for family in registry.families(op, settings.tier)]

    @property
    def ops(self) -> set[str]:
        """Those that may have a case."""
        replayed = (case.call.op for case in self._replays.values())
        return {*replayed, *(family.op for family in self.families if self._dtypes(family))}

    def build(self, case_id: str) -> Case:
        """Raises `NoCase` where there is none after all."""
        if case_id in self._replays:
            if stored := registry.bound(self._replays[case_id]):
                return stored
            raise NoCase
        case = self._vectors.get(case_id) or build_from_id(case_id, self._settings.seed)
        assert case is not None, f"{case_id} was selected, so it is in the matrix"
        return case

    @property
    def count(self) -> int | None:
        """None for the full tier, which is too large to count."""
        return None if self._endless else sum(map(len, self.batches()))

    @property
    def wanted(self) -> set[tuple[str, str]]:
        """Each op that is selected, in any shard, with each of its dtypes."""
        ids = itertools.chain(*self._listed, self._sample)
        return {(op, dtype) for op, dtype, _ in (case_id.split("-", 2) for case_id in ids)}

    def batches(self, *, evenly: bool = False) -> Iterator[_Batch]:
        """This shard's cases, in groups with the same shapes: the replays, then the ops in turn.

        A run that may stop early goes `evenly`: in small groups, over all families from the
        start, and in an order that differs from seed to seed. Raises at once if no shard has any.
        """
        walk = self._walk() if self._endless else iter(())
        first = [] if self._listed else list(itertools.islice(walk, 1))
        if not self._listed and not first:
            raise UsageError(
                f"the filters select no case in {self._source}. "
                "`diffharness list --cases` prints the IDs that --case is matched against."
            )
        ids = [case_id for batch in self._listed for case_id in batch]
        for pattern in () if self._endless or self._only else self._settings.cases:
            if pattern not in ids and not fnmatch.filter(ids, pattern):
                raise UsageError(f"--case {pattern!r} selects no case in {self._source}.")
        listed = self._listed
        if self._settings.shard and len(listed) < _BATCHES_A_SHARD * self._settings.shard[1]:
            listed = [[case_id] for case_id in ids]
        listed = list(self._own(listed))
        if evenly:
            listed = _spread(listed, random.Random(self._settings.seed))
        replays = self._own(self._replay_batches())
        rest: Iterable[_Batch] = itertools.chain(first, walk)
        if evenly:  # a batch of the full tier takes about a second
            heads = {case_id.partition("-")[0]: case_id for case_id in reversed(self._sample)}
            early = [case_id for case_id in heads.values() if case_id not in self._named]
            later = ([case_id for case_id in batch if case_id not in early] for batch in rest)
            rest = itertools.chain(([case_id] for case_id in early), later)
        return itertools.chain(replays, listed, self._own(rest))

    def sample(self, only: Set[tuple[str, str]]) -> Iterator[_Batch]:
        """For backends that get through few cases: those of these ops and dtypes, one at a time.

        The replays come first. Then the ops take turns, and the seed decides the order of both.
        """
        by_op: dict[str, _Batch] = defaultdict(list)
        for case_id in dict.fromkeys(itertools.chain(*self._listed, self._sample)):
            op, dtype, _ = case_id.split("-", 2)
            if (op, dtype) in only:
                by_op[op].append(case_id)
        chance = random.Random(self._settings.seed)
        shuffled = [chance.sample(ids, len(ids)) for ids in by_op.values()]
        chance.shuffle(shuffled)
        turns = _in_turn(_split(ids, 1) for ids in shuffled)
        return itertools.chain(self._own(self._replay_batches()), self._own(turns))

    def _own(self, batches: Iterable[_Batch]) -> Iterator[_Batch]:
        """Each round starts at another shard, or else a shard would get the same op every time."""
        index, count = self._settings.shard or (1, 1)
        return (b for n, b in enumerate(batches) if (n + n // count) % count == index - 1)

    def _replay_batches(self) -> Iterable[_Batch]:
        """Those of one op stay together and in order, as a failure may need the ones before it."""
        groups: dict[str, _Batch] = defaultdict(list)
        for case_id, case in self._replays.items():
            if self._settings.wants(case.call.op, case.dtype) and case.call.op in registry.ops():
                groups[case.call.op].append(case_id)
        return groups.values()

    @property
    def _source(self) -> str:
        if self._endless:
            return f"the first {_MAX_UNMATCHED:,} of the full tier (a whole ID is always found)"
        return "the vectors" if self._settings.vectors else f"the {self._settings.tier} tier"

    @functools.cached_property
    def _named(self) -> dict[str, tuple[Family, Row]]:
        """A whole ID selects its case in any tier."""
        patterns = () if self._settings.vectors else self._settings.cases
        return {pattern: found for pattern in patterns if (found := _parse(pattern))}

    @property
    def _searches(self) -> bool:
        cases = self._settings.cases
        return not cases or any(c not in self._named and not self._vectors.get(c) for c in cases)

    @property
    def _endless(self) -> bool:
        return self._settings.tier == "full" and self._searches and bool(self.families)

    def _wants(self, op: str, dtype: str) -> bool:
        return self._settings.wants(op, dtype) and (self._only is None or (op, dtype) in self._only)

    def _matches(self, case_id: str) -> bool:
        op, dtype, _ = case_id.split("-", 2)
        patterns = self._settings.cases
        return self._wants(op, dtype) and (
            not patterns or any(case_id == p or fnmatch.fnmatchcase(case_id, p) for p in patterns)
        )

    def _may_start(self, start: str) -> bool:
        """Whether a `--case` pattern may match an ID that starts so."""
        fixed = (re.split(r"[*?[]", pattern)[0] for pattern in self._settings.cases or [""])
        return any(start.startswith(each) or each.startswith(start) for each in fixed)

    def _dtypes(self, family: Family) -> list[str]:
        """Those in which a `--case` pattern may match one of its cases."""
        dtypes = next(axis.values for axis in family.axes if axis.name == "dtype")
        if patterns := self._settings.cases:
            ids = (f"{each}-{axis.name}={each}" for axis in family.axes for each in axis.values)
            words = {*"-".join([family.op, family.name, *ids]).split("-")}
            if not any(_whole_words(pattern) <= words for pattern in patterns):
                return []
        return [dtype for dtype in dtypes if self._may_start(f"{family.op}-{dtype}-{family.name}")]

    @functools.cached_property
    def _listed(self) -> list[_Batch]:
        groups: dict[tuple[str, ...], list[tuple[Family, str]]] = defaultdict(list)
        rows = dict(self._named)
        if self._searches and not self._endless:
            for family in filter(self._dtypes, self.families):
                rows.update((family.id(row), (family, row)) for row in covering.cover(family))
        for case_id, (family, row) in rows.items():
            if self._matches(case_id):
                shape = (row[axis.name] for axis in family.axes if axis.reshapes)
                groups[family.op, family.name, *shape].append((family, case_id))
        by_op: dict[str, list[_Batch]] = defaultdict(list)
        for (op, *_), members in groups.items():
            by_op[op] += _split((case_id for _, case_id in members), members[0][0].batch)
        ids = self._vectors.ids(self._settings.ops or registry.ops(), self._settings.cases)
        outside = [[case_id] for case_id in ids if self._matches(case_id)]
        return [*outside, *_in_turn(map(iter, by_op.values()))]

    @functools.cached_property
    def _sample(self) -> list[str]:
        """Of the full tier: the matching cases among those that have every value once."""
        families = filter(self._dtypes, self.families) if self._endless else ()
        ids = (family.id(row) for family in families for row in covering.cover(family))
        return list(filter(self._matches, ids))

    def _walk(self) -> Iterator[_Batch]:
        streams = []
        for family in filter(self._dtypes, self.families):
            for shape in covering.combinations([axis for axis in family.axes if axis.reshapes]):
                fixed = dict(shape)
                wanted = "dtype" not in fixed or self._wants(family.op, fixed["dtype"])
                if wanted and family.complete(fixed):
                    rows = covering.product(family, fixed, self._settings.seed)
                    streams.append(_split(map(family.id, rows), family.batch))
        random.Random(self._settings.seed).shuffle(streams)
        unmatched, matched = 0, bool(self._listed)
        for batch in _in_turn(streams):
            if chosen := [
                each for each in batch if self._matches(each) and each not in self._named
            ]:
                matched = True
                yield chosen
            elif matched:
                yield []  # lets a run keep to its budget while nothing matches
            elif (unmatched := unmatched + len(batch)) > _MAX_UNMATCHED:
                return


def build_from_id(case_id: str, seed: int) -> Case | None:
    found = _parse(case_id)
    return None if found is None else found[0].build(found[1], seed)


def _spread(batches: Iterable[_Batch], chance: random.Random) -> list[_Batch]:
    """The ops take turns. Within an op, each family has its first turn, then all are mixed."""
    families: dict[str, dict[str, list[_Batch]]] = defaultdict(lambda: defaultdict(list))
    for batch in batches:
        op, _, family = batch[0].split("-")[:3]
        families[op][family] += _split(batch, min(_EVEN_BATCH, max(len(batch) // 4, 1)))
    streams = []
    for by_family in families.values():
        for members in by_family.values():
            chance.shuffle(members)
        # An op is reached on every backend that has it, if its first turn is in float32.
        next(iter(by_family.values())).sort(key=lambda batch: "-float32-" in batch[0])
        firsts = [members.pop() for members in by_family.values()]
        rest = [batch for members in by_family.values() for batch in members]
        streams.append(iter([*firsts, *chance.sample(rest, len(rest))]))
    return list(_in_turn(streams))


def _parse(case_id: str) -> tuple[Family, Row] | None:
    op = case_id.partition("-")[0]
    for family in registry.families(op, "full") if op in registry.ops() else ():
        if (row := family.parse(case_id)) is not None:
            return family, row
    return None


def _whole_words(pattern: str) -> set[str]:
    """Those that stand between dashes in each ID that it matches."""
    return {word for word in re.sub(r"\[.*\]", "?", pattern).split("-") if not {*word} & {*"*?["}}


def _split(ids: Iterable[str], size: int) -> Iterator[_Batch]:
    ids = iter(ids)
    while batch := list(itertools.islice(ids, size)):
        yield batch


def _in_turn(streams: Iterable[Iterator[_Batch]]) -> Iterator[_Batch]:
    waiting = deque(streams)
    while waiting:
        stream = waiting.popleft()
        if (batch := next(stream, None)) is not None:
            waiting.append(stream)
            yield batch
