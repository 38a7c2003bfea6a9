"""The decorators, and the dataset that their functions describe."""

from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from rowpane._errors import ContractError
from rowpane.contract._encoders import AutoregressiveStep, InputEncoder, LatentSpace, TargetEncoder
from rowpane.contract._fetch import Encoders
from rowpane.contract._hook import Function, Hook
from rowpane.contract._instances import (
    InstanceCount,
    InstanceLatentSpace,
    InstanceMask,
    InstancePreprocess,
    masks_hook,
)
from rowpane.contract._metadata import Columns, MetadataEncoder
from rowpane.contract._response import PreprocessResponse
from rowpane.contract._simulation import Simulation
from rowpane.contract._subset import (
    Preprocess,
    Subset,
    UnlabeledPreprocess,
    by_state,
    check_together,
)
from rowpane.contract._types import State, require

Decorator = Callable[[Function], Function]
H = TypeVar("H", bound=Hook)
P = ParamSpec("P")

_LATENT_SPACES = (LatentSpace, InstanceLatentSpace)


def _takes_arguments(method: Callable[P, Decorator]) -> Callable[P, Decorator]:
    """Without its parentheses, a decorator would silently take the function for a name."""

    @wraps(method)
    def checked(*args: P.args, **kwargs: P.kwargs) -> Decorator:
        if any(map(callable, args[1:2])):
            raise TypeError(f"this decorator must be called: write @data.{method.__name__}(...)")
        return method(*args, **kwargs)

    return checked


class Registry:
    """Each decorator registers a function, and returns a wrapper that checks calls to it."""

    def __init__(self) -> None:
        self._preprocess: Preprocess | None = None
        self._unlabeled: UnlabeledPreprocess | None = None
        self._hooks: list[Hook] = []
        self._has_analysis_space = False

    @_takes_arguments
    def preprocess(self) -> Decorator:
        """For `f() -> list[PreprocessResponse]`. It runs once, at the first fetch."""
        return lambda function: self._set("_preprocess", Preprocess(function))

    @_takes_arguments
    def unlabeled_preprocess(self) -> Decorator:
        """For `f() -> PreprocessResponse`. It runs again when an unknown id is fetched."""
        return lambda function: self._set("_unlabeled", UnlabeledPreprocess(function))

    def element_instance_preprocess(
        self,
        instance_length_encoder: Function | None = None,
        instance_mask_encoder: Function | None = None,
        instance_metadata_types: Mapping[str, Any] | None = None,
    ) -> Decorator:
        """Like `preprocess`, and adds an id for each instance of each sample.

        Give both encoders, or one `f(idx, preprocess)` that returns all of a sample's instances.
        """
        count, masks = instance_length_encoder, instance_mask_encoder
        if masks is None:
            count, masks = None, count
        if masks is None:
            raise TypeError("element_instance_preprocess needs an instance_mask_encoder")
        return lambda function: self._set(
            "_preprocess", InstancePreprocess(function, count, masks, instance_metadata_types)
        )

    @_takes_arguments
    def input_encoder(
        self,
        name: str,
        channel_dim: int = -1,
        model_input_index: int | None = None,
        *,
        dtype: DTypeLike | None = np.float32,
    ) -> Decorator:
        """For `f(idx, preprocess)`, which returns arrays of `dtype`; `None` allows any.

        `channel_dim` counts a batch axis. `model_input_index` matters only on Tensorleap.
        """
        return lambda function: self._add(InputEncoder(function, name, dtype, channel_dim))

    @_takes_arguments
    def gt_encoder(self, name: str, *, dtype: DTypeLike | None = np.float32) -> Decorator:
        """For `f(idx, preprocess)`, which returns arrays of `dtype`; `None` allows any."""
        return lambda function: self._add(TargetEncoder(function, name, dtype))

    @_takes_arguments
    def metadata(self, name: str, metadata_type: Any = None) -> Decorator:
        """For `f(idx, preprocess)`, which returns scalars, or dicts of them.

        `metadata_type` is a type, or a dict of types by key.
        """
        return lambda function: self._add(MetadataEncoder(function, name, metadata_type))

    @_takes_arguments
    def custom_latent_space(
        self,
        name: str | None = None,
        use_ls_for_analysis: bool = False,
        reduce: object = None,
        n_components: int = 512,
        channel_axis: int = -1,
    ) -> Decorator:
        """For `f(idx, preprocess)`, which returns arrays. All but `name` is for Tensorleap."""

        def register(function: Function) -> Function:
            is_second = use_ls_for_analysis and self._has_analysis_space
            require(not is_second, "only one latent space may set use_ls_for_analysis")
            hook = self._add(LatentSpace(function, name, None))
            self._has_analysis_space |= use_ls_for_analysis
            return hook

        return register

    @_takes_arguments
    def instance_custom_latent_space(
        self, name: str | None = None, use_ls_for_analysis: bool = False
    ) -> Decorator:
        """For `f(idx, preprocess, instance_id)`, which returns an array."""
        return lambda function: self._add(InstanceLatentSpace(function, name))

    @_takes_arguments
    def instances_length_encoder(self, name: str) -> Decorator:
        """For `f(idx, preprocess) -> int`, which `element_instance_preprocess` is then given."""
        return lambda function: InstanceCount(function, name)

    @_takes_arguments
    def instances_masks_encoder(self, name: str) -> Decorator:
        """For `f(idx, preprocess, instance_id)`, or `f(idx, preprocess)` that gives them all."""
        return lambda function: self._add(masks_hook(function, name))

    @_takes_arguments
    def simulation(self, name: str, sim_params: Mapping[str, Any]) -> Decorator:
        """For `f(**sim_params, N, seed)`, which returns a flat response of made-up samples."""
        return lambda function: self._add(Simulation(function, name, sim_params))

    @_takes_arguments
    def autoregressive_step(self, latent_space_aggregation: str = "last_step") -> Decorator:
        """For `f(idx, prev_inputs, prev_outputs, state, preprocess) -> (inputs, state)`."""

        def register(function: Function) -> Function:
            is_known = latent_space_aggregation in ("last_step", "mean")
            require(is_known, 'latent_space_aggregation must be "last_step" or "mean"')
            require(not self._all(AutoregressiveStep), "there is an autoregressive step already")
            return self._add(AutoregressiveStep(function))

        return register

    def _set(self, slot: str, hook: Hook) -> Function:
        setattr(self, slot, hook)
        self._forget("_subsets", "_encoders")
        return hook

    def _add(self, hook: Hook) -> Function:
        for other in self._hooks:
            both_latent = isinstance(hook, _LATENT_SPACES) and isinstance(other, _LATENT_SPACES)
            if other.name == hook.name and (other.role == hook.role or both_latent):
                raise ContractError(f"the {other} is registered already; choose another name")
        self._hooks.append(hook)
        self._forget("_encoders")
        return hook

    def _forget(self, *cached: str) -> None:
        for name in cached:
            vars(self).pop(name, None)

    def _all(self, kind: type[H]) -> list[H]:
        return [hook for hook in self._hooks if isinstance(hook, kind)]

    @cached_property
    def _subsets(self) -> dict[State, Subset]:
        if self._preprocess is None:
            raise ContractError("there is no preprocess function; decorate one with preprocess()")
        responses = by_state(self._preprocess.run())
        if self._unlabeled and State.unlabeled not in responses:
            responses[State.unlabeled] = self._unlabeled_response(self._unlabeled)
        check_together(list(responses.values()))
        return {state: Subset(responses[state]) for state in State if state in responses}

    def _subset(self, state: State) -> Subset:
        if state not in self._subsets:
            known = ", ".join(map(str, self._subsets))
            raise KeyError(f"this dataset has no state {state!r}; it has {known}")
        return self._subsets[state]

    @staticmethod
    def _unlabeled_response(hook: UnlabeledPreprocess) -> PreprocessResponse:
        response: PreprocessResponse = hook.run()
        response.state = response.state or State.unlabeled
        return response

    def _refresh_unlabeled(self) -> None:
        """A new `Subset` has a new index, even if the function gave the same response again."""
        if self._unlabeled:
            response = self._unlabeled_response(self._unlabeled)
            check_together([self._subsets[State.training].response, response])
            self._subsets[State.unlabeled] = Subset(response)

    @cached_property
    def _encoders(self) -> Encoders:
        """Every fetch needs these, so this is also where the hooks are checked as a whole."""
        responses = [subset.response for subset in self._subsets.values()]
        encoders = self._all(MetadataEncoder)
        if isinstance(self._preprocess, InstancePreprocess):
            encoders += self._preprocess.builtin_metadata(responses)
        for hook in self._all(InstanceLatentSpace):
            require(not responses[0].is_grouped, f"grouped data cannot have the {hook}")
        if self._all(AutoregressiveStep):
            encoders.append(MetadataEncoder(_chain_metadata, "builtin_chain"))
            excluded = (InputEncoder, Simulation, InstanceMask, InstancePreprocess, *_LATENT_SPACES)
            for other in (*self._hooks, self._preprocess):
                require(
                    not isinstance(other, excluded), f"an autoregressive step excludes the {other}"
                )
        return Encoders(
            Columns(encoders, self._subsets.values()),
            self._all(LatentSpace),
            self._all(InputEncoder),
            self._all(AutoregressiveStep),
            self._all(TargetEncoder),
        )


def _chain_metadata(idx: Any, preprocess: PreprocessResponse) -> Any:
    """Only a run of the model could fill these in."""
    unknown = {"length": -1, "truncated": False}
    return [unknown] * len(idx) if preprocess.is_grouped else unknown
