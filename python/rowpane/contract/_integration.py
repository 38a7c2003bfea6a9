"""Fetching samples."""

import copy
import operator
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rowpane._errors import ContractError, UnknownIdError
from rowpane._index import GroupIndex
from rowpane.contract._check import Report, check
from rowpane.contract._encoders import (
    AutoregressiveStep,
    Encoder,
    InputEncoder,
    LatentSpace,
    TargetEncoder,
    shared_keys,
)
from rowpane.contract._instances import InstanceLatentSpace, InstanceMask
from rowpane.contract._metadata import Table
from rowpane.contract._registry import Registry
from rowpane.contract._response import PreprocessResponse
from rowpane.contract._simulation import Simulation
from rowpane.contract._source import IntegrationSource, RowsSource
from rowpane.contract._subset import Subset
from rowpane.contract._types import DatasetSample, State, require

CEILING_VARIABLE = "LEAP_GROUPED_FETCH_MAX_SAMPLES_PER_CALL"


class Part(NamedTuple):
    """Ids that an encoder can be given together, and their places in the request."""

    response: PreprocessResponse
    ids: list[Any]
    slots: Sequence[int]


class Integration(Registry):
    """A dataset, described by the functions that are registered through its decorators.

    Args:
        max_samples_per_call: the most ids that a grouped encoder gets at once. By default, the
            environment variable `LEAP_GROUPED_FETCH_MAX_SAMPLES_PER_CALL`, or no limit.
    """

    def __init__(self, *, max_samples_per_call: int | None = None) -> None:
        super().__init__()
        self.max_samples_per_call = max_samples_per_call
        # Ids that `run_simulation` bound, each to a response and an id there.
        self._simulated: dict[str, tuple[PreprocessResponse, Any]] = {}
        self._listed_simulated: dict[str, None] = {}

    def get_sample(
        self, state: State, sample_id: Any, instance_id: int | None = None
    ) -> DatasetSample:
        """One sample, as bare values. With `instance_id`, also that instance's masks."""
        if state is State.unlabeled:
            self._look_for(state, [sample_id])
        part = self._part_of(state, sample_id)
        lists = self._sample(state, [part], [sample_id])
        spaces, masks = _firsts(lists.custom_latent_spaces or {}), None
        instance_spaces = self._all(InstanceLatentSpace)
        if instance_id is not None:
            which = (part.ids[0], part.response, instance_id)
            masks = {hook.name: hook.instance(*which) for hook in self._all(InstanceMask)}
            spaces |= {hook.name: hook.instance(*which) for hook in instance_spaces}
        return DatasetSample(
            inputs=_firsts(lists.inputs),
            gt=None if lists.gt is None else _firsts(lists.gt),
            metadata=_firsts(lists.metadata),
            metadata_is_none=_firsts(lists.metadata_is_none),
            index=sample_id,
            state=state,
            custom_latent_spaces=spaces if spaces or instance_spaces else None,
            instance_masks=masks,
        )

    def get_samples(
        self, state: State, group_ids: Iterable[Any], *, max_samples_per_call: int | None = None
    ) -> DatasetSample:
        """Samples of one group, with one call an encoder. Values are lists, in request order."""
        ids = _listed(group_ids)
        subset = self._look_for(state, ids)
        require(
            subset.response.is_grouped, "get_samples needs grouped data; use fetch or get_sample"
        )
        groups = len(set(subset.index.locate_many(ids)[0].tolist()))
        require(
            groups == 1, f"get_samples needs ids of one group, not of {groups}; fetch takes any"
        )
        ceiling = self._ceiling(max_samples_per_call)
        if ceiling is not None and len(ids) > ceiling:
            raise ValueError(
                f"{len(ids)} ids are over the ceiling of {ceiling} a call (max_samples_per_call, "
                f"or {CEILING_VARIABLE}); ask for fewer, or use fetch, which splits them"
            )
        return self._sample(state, [Part(subset.response, ids, range(len(ids)))], ids)

    def fetch(
        self, state: State, sample_ids: Iterable[Any], *, max_samples_per_call: int | None = None
    ) -> DatasetSample:
        """Like `get_samples` for any ids, with one call a group, split to fit under the ceiling."""
        ids = _listed(sample_ids)
        simulated = [slot for slot, id in enumerate(ids) if self._is_simulated(state, id)]
        parts = [self._part_of(state, ids[slot])._replace(slots=[slot]) for slot in simulated]
        others = np.delete(np.arange(len(ids)), simulated)
        if len(others) or not simulated:
            real = [ids[slot] for slot in others] if simulated else ids
            cut = self._cut(self._look_for(state, real), real, max_samples_per_call)
            parts += [part._replace(slots=others[list(part.slots)].tolist()) for part in cut]
        return self._sample(state, parts, ids)

    def get_metadata(
        self, state: State, sample_id: Any, requested_metadata_names: Collection[str] | None = None
    ) -> tuple[dict[str, Any], dict[str, bool]]:
        """A sample's metadata by column, and which values are absent."""
        parts = [self._part_of(state, sample_id)]
        rows = _encode(self._columns.encoders_of(requested_metadata_names), parts, 1)
        values, is_none = self._columns.tabulate(rows, requested_metadata_names)
        return _firsts(values), _firsts(is_none)

    def get_metadata_multiple_samples(
        self,
        state: State,
        sample_ids: Iterable[Any],
        requested_metadata_names: Collection[str] | None = None,
    ) -> Table:
        """`get_metadata` for any ids, as lists. It casts the ids, and encodes whole groups."""
        cast = self.get_sample_id_type()
        ids = [id if self._is_simulated(state, id) else cast(id) for id in _listed(sample_ids)]
        encoders = self._columns.encoders_of(requested_metadata_names)
        is_grouped = self._subset(State.training).response.is_grouped
        if not is_grouped or any(self._is_simulated(state, id) for id in ids):
            parts = [self._part_of(state, id)._replace(slots=[at]) for at, id in enumerate(ids)]
            rows = _encode(encoders, parts, len(ids))
        else:
            subset = self._subset(state)
            rows = {encoder: [None] * len(ids) for encoder in encoders}
            for group, positions, slots in subset.index.partition(ids):
                whole = subset.group(group)
                for encoder in encoders:
                    encoded = encoder.rows(whole, subset.response)
                    for position, slot in zip(positions.tolist(), slots.tolist(), strict=True):
                        rows[encoder][slot] = encoded[position]
        return self._columns.tabulate(rows, requested_metadata_names)

    def get_preprocess_sample_ids(
        self, update_unlabeled_preprocess: bool = False
    ) -> dict[State, Any]:
        """Each state's ids, still nested if they are grouped."""
        if update_unlabeled_preprocess:
            self._refresh_unlabeled()
        ids = {state: subset.response.sample_ids for state, subset in self._subsets.items()}
        if simulated := list(self._listed_simulated):
            is_grouped = self._subset(State.training).response.is_grouped
            added = [simulated] if is_grouped else simulated
            ids[State.additional] = [*ids.get(State.additional, []), *added]
        return ids

    def get_sample_id_type(self) -> Any:
        return self._subset(State.training).response.sample_id_type

    def get_instances_data(self, state: State) -> tuple[dict[Any, list[Any]], dict[Any, Any]]:
        """Each sample's instance ids, and each instance's sample id."""
        response = self._subset(state).response
        children = response.sample_ids_to_instance_mappings
        if children is None or response.instance_to_sample_ids_mappings is None:
            raise ContractError(f"{state} has no instances; element_instance_preprocess makes them")
        return children, response.instance_to_sample_ids_mappings

    def run_simulation(
        self,
        sim_name: str,
        params: Mapping[str, Any] | None = None,
        n_samples: int = 1,
        seed: int = 0,
        sample_ids: Iterable[str] | None = None,
        extend_preprocess: bool = True,
        allow_partial: bool = False,
    ) -> dict[str, Any]:
        """Gives the `"encoded"` inputs of made-up samples, stacked, and their `"sample_ids"`.

        Passing `sample_ids` names the samples, which the additional state then serves.
        """
        simulations = {hook.name: hook for hook in self._all(Simulation)}
        if sim_name not in simulations:
            raise ValueError(f"there is no simulation {sim_name!r}, only {list(simulations)}")
        response = simulations[sim_name].simulate(params, n_samples, seed)
        ids = list(response.sample_ids)
        names = ids if sample_ids is None else self._new_names(sample_ids)
        if len(names) != len(ids) and not allow_partial:
            raise ValueError(f"{len(names)} sample_ids were given for {len(ids)} simulated samples")
        ids, names = ids[: len(names)], names[: len(ids)]
        encoded = {
            hook.name: np.stack(hook.rows(ids, response)) if ids else np.empty(0, np.float32)
            for hook in self._all(InputEncoder)
        }
        if sample_ids is not None:
            self._simulated.update(
                (name, (response, id)) for name, id in zip(names, ids, strict=True)
            )
            self._listed_simulated.update(dict.fromkeys(names if extend_preprocess else ()))
        return {"encoded": encoded, "sample_ids": names}

    def check(self) -> Report:
        """Tries everything on each state's first group. What goes wrong is reported, not raised."""
        return check(self)

    def source(self, state: State) -> IntegrationSource:
        """The state's samples as they are now, for `rowpane.Loader` and `rowpane.torch`."""
        # The source gets a copy with that state alone, which is all that a worker is then sent.
        narrow = copy.copy(self)
        narrow._subsets, narrow._columns = {state: self._subset(state)}, self._columns
        narrow._preprocess = narrow._unlabeled = None
        narrow._hooks, narrow._simulated = list(self._hooks), {}
        rows = self._subset(state).rows
        return IntegrationSource(narrow, state) if rows is None else RowsSource(narrow, state, rows)

    def _new_names(self, sample_ids: Iterable[str]) -> list[str]:
        names = _listed(sample_ids)
        if not all(isinstance(name, str) for name in names):
            raise TypeError("the sample_ids of a simulation must be strs")
        GroupIndex([names])
        additional = self._subsets.get(State.additional)
        if additional is not None and (taken := [it for it in names if it in additional.members]):
            raise ValueError(f"the additional state has a sample {taken[0]!r} already")
        return names

    def _is_simulated(self, state: State, id: Any) -> bool:
        return state is State.additional and id in self._simulated

    def _ceiling(self, given: int | None) -> int | None:
        given = self.max_samples_per_call if given is None else given
        if given is not None:
            return operator.index(given)
        text = os.environ.get(CEILING_VARIABLE)
        try:
            return None if text is None else int(text)
        except ValueError:
            raise ValueError(f"{CEILING_VARIABLE} must be a whole number, not {text!r}") from None

    def _look_for(self, state: State, ids: list[Any]) -> Subset:
        """The state's subset, refreshed once if it is the unlabeled one and lacks one of `ids`."""
        subset = self._subset(state)
        if state is State.unlabeled and (unknown := [id for id in ids if id not in subset.members]):
            if self._unlabeled is None:
                raise UnknownIdError(f"id {unknown[0]!r} is not in the unlabeled state", unknown[0])
            self._refresh_unlabeled()
        return self._subset(state)

    def _part_of(self, state: State, id: Any) -> Part:
        if self._is_simulated(state, id):
            response, own_id = self._simulated[id]
            return Part(response, [own_id], [0])
        subset = self._subset(state)
        if subset.response.is_grouped:
            subset.index.locate(id)
        return Part(subset.response, [id], [0])

    def _cut(self, subset: Subset, ids: list[Any], ceiling: int | None = None) -> list[Part]:
        if not subset.response.is_grouped:
            return [Part(subset.response, ids, range(len(ids)))]
        ceiling = self._ceiling(ceiling)
        if ceiling is not None and ceiling < 1:
            raise ValueError(f"no id fits under a ceiling of {ceiling} samples a call")
        cut = (slots.tolist() for _, _, slots in subset.index.partition(ids, max_size=ceiling))
        return [Part(subset.response, [ids[slot] for slot in slots], slots) for slots in cut]

    def _sample(
        self, state: State, parts: list[Part], ids: list[Any], for_batch: bool = False
    ) -> DatasetSample:
        """A batch has every metadata column, and no use for latent spaces."""
        inputs, steps = self._all(InputEncoder), self._all(AutoregressiveStep)
        targets = [] if state is State.unlabeled else self._all(TargetEncoder)
        spaces = [] if for_batch else self._all(LatentSpace)
        rows = _encode(
            [*self._columns.encoders, *spaces, *inputs, *steps, *targets], parts, len(ids)
        )
        by_name = {hook.name: rows[hook] for hook in inputs}
        for step in steps:
            by_name = {
                key: [row[key] for row in rows[step]] for key in shared_keys(step, rows[step])
            }
        return DatasetSample(
            by_name,
            None if state is State.unlabeled else {hook.name: rows[hook] for hook in targets},
            *self._columns.tabulate(rows, complete=for_batch),
            index=ids,
            state=state,
            custom_latent_spaces={hook.name: rows[hook] for hook in spaces} or None,
        )


def _encode(
    hooks: Sequence[Encoder | AutoregressiveStep], parts: list[Part], count: int
) -> dict[Any, list[Any]]:
    """Each hook's rows. All hooks see a part before the next, so caching one file is enough."""
    rows: dict[Any, list[Any]] = {hook: [None] * count for hook in hooks}
    for response, ids, slots in parts:
        for hook, own in rows.items():
            for slot, row in zip(slots, hook.rows(ids, response), strict=True):
                own[slot] = row
    return rows


def _firsts(lists: dict[str, list[Any]]) -> dict[str, Any]:
    return {name: rows[0] for name, rows in lists.items()}


def _listed(ids: Any) -> list[Any]:
    if isinstance(ids, str | bytes):
        raise TypeError(f"a list of ids is needed, not {ids!r:.80}; wrap it in []")
    convert = getattr(ids, "to_pylist", None) or getattr(ids, "tolist", None)
    return list(convert() if convert else ids)
