"""How each family of networks is trained: optimiser, loss, stages, split, steps, calibration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from supermesh_core.errors import StudyError, SuperMeshError
from supermesh_core.networks.registry import get_network_entry
from supermesh_core.predictors.descriptor import RangeType
from supermesh_core.training.band import BandSettings
from supermesh_core.training.dataset import TrainingData
from supermesh_core.training.examples import (
    CorrectionMeasure,
    SamplingLimits,
    measure_interpolation_error,
    measure_value_range,
)
from supermesh_core.training.losses import (
    ErrorFunction,
    average_squared_errors,
    sum_relative_errors,
)
from supermesh_core.training.optimisers import Adam, Muon
from supermesh_core.training.options import TrainingOptions

# The stages' names are stored in model files.
SUPERVISED, COMPLEMENTARY = "supervised", "complementary"
SELF_TRAINING, REFINED_MESHES, ALL_PAIRS = "self-training", "refined meshes", "all pairs"
UNMIRRORED = "without mirrors"

# A step's cost, in units of the default network's CPU time for one coarse node.
_FIXED_STEP_COST, _FINE_NODE_COST, _GPU_NODE_COST = 1000, 0.4, 0.01
_NODE_COST_FACTOR_3D = 1.8
_TOTAL_COST, _MIN_STEP_COUNT = 12_000 * 2400, 1000


@dataclass(frozen=True)
class TrainingRecipe:
    """The training of one family of networks. The defaults are the default network's.

    Attributes
    ----------
    continuation_rate_factor
        Multiplies `learning_rate` for weights that are trained already.
    mixed_precision_fraction
        The initial fraction of the first stage that runs in bfloat16 on `mixed_precision_device`.
    unpaired_stage
        The first stage under the method "auto", if the study has unpaired runs.
    later_stages
        The fraction of all steps for each stage after the first, in order.
    min_steps_for_all_stages, min_seconds_for_all_stages
        With a lower `steps` or `time`, the stages that need mesh refinement are omitted.
    fits_extreme_cases
        Never validate on the cases least like the others: that would measure extrapolation.
    fold_count
        The number of cross-validation networks. With 0, the model has no expected error.
    min_steps_for_ensemble_check
        After fewer steps those networks have learned too little to judge an input, so the range
        check compares patterns instead.
    selection_margin
        Weights from within a stage replace its final ones if their validation error is lower by
        this factor. A few validation cases cannot resolve a smaller difference.
    step_cost_factor
        The network's time per step over the default network's. With 0, a default run always takes
        `max_step_count` steps.
    fine_tuning_recipe
        The recipe for continuing from a trained model, if it differs.
    """

    optimiser_type: type[Adam] = Muon
    learning_rate: float = 8e-3
    continuation_rate_factor: float = 0.4
    mixed_precision_fraction: float = 0.0
    mixed_precision_device: str = "cuda"
    error_function: ErrorFunction = sum_relative_errors
    correction_measure: CorrectionMeasure = measure_interpolation_error
    sampling_limits: SamplingLimits = field(default_factory=SamplingLimits)

    supports_complementary_loss: bool = True
    unpaired_stage: str = SUPERVISED
    later_stages: Mapping[str, float] = field(
        default_factory=lambda: {
            SELF_TRAINING: 0.1,
            UNMIRRORED: 0.35,
            REFINED_MESHES: 0.17,
            ALL_PAIRS: 0.2,
        }
    )
    min_steps_for_all_stages: int = 4000
    min_seconds_for_all_stages: float = 60.0

    validation_fraction: float = 0.2
    fits_extreme_cases: bool = True
    fold_count: int = 4
    min_steps_for_ensemble_check: int = 2000
    selection_margin: float = 1.1

    max_step_count: int = 12_000
    max_gpu_step_count: int = 6000
    max_steps_per_pair: float = np.inf
    step_cost_factor: float = 1.0

    range_type: RangeType = "study"
    allows_interpolation: bool = True
    allows_regression: bool = True
    corrects_peaks: bool = True
    band_settings: BandSettings = field(default_factory=BandSettings)
    fine_tuning_recipe: TrainingRecipe | None = None


_GENERAL_BASE = TrainingRecipe(
    supports_complementary_loss=False, fold_count=0, step_cost_factor=2.7
)
RECIPES = {
    "default": TrainingRecipe(),
    "general": replace(
        _GENERAL_BASE,
        learning_rate=0.3 * 8e-3,
        later_stages={},
        validation_fraction=0.06,
        fits_extreme_cases=False,
        range_type="general",
        allows_regression=False,
        corrects_peaks=False,
        # A coverage of 96% on shapes like the study's leaves 90% on unfamiliar ones.
        band_settings=BandSettings(coverage=0.96, sample_factor=16, normalises_each_case=False),
        fine_tuning_recipe=replace(
            _GENERAL_BASE,
            later_stages={ALL_PAIRS: 0.5},
            max_steps_per_pair=40,  # more steps overfit the few pairs
            band_settings=BandSettings(reuses_base_shape=True),
        ),
    ),
    # As published, so that the networks can be compared with the paper.
    "paper": TrainingRecipe(
        optimiser_type=Adam,
        learning_rate=1e-3,
        continuation_rate_factor=1.0,
        mixed_precision_fraction=0.8,
        error_function=average_squared_errors,
        correction_measure=measure_value_range,
        unpaired_stage=COMPLEMENTARY,
        later_stages={},
        validation_fraction=0.1,
        fits_extreme_cases=False,
        fold_count=0,
        selection_margin=1.0,
        max_step_count=6000,
        step_cost_factor=0.0,
        allows_interpolation=False,
        allows_regression=False,
        corrects_peaks=False,
    ),
}


def select_recipe(options: TrainingOptions, is_fine_tuning: bool = False) -> TrainingRecipe:
    """Return the recipe that the network's registry entry names."""
    name = options.network_config.name
    recipe = RECIPES[get_network_entry(name).recipe]
    if options.method == COMPLEMENTARY and not recipe.supports_complementary_loss:
        raise SuperMeshError(
            f"The network '{name}' does not support the method 'complementary'. Use 'auto'."
        )
    return recipe.fine_tuning_recipe or recipe if is_fine_tuning else recipe


class Stage(NamedTuple):
    """A stage, from the fraction `start` of the training run to the fraction `end`."""

    name: str
    start: float
    end: float


def plan_stages(
    recipe: TrainingRecipe,
    options: TrainingOptions,
    data: TrainingData,
    has_mirrors: bool,
    has_fixed_mesh: bool,
) -> list[Stage]:
    """Return those of the recipe's stages that the options and the data allow."""
    if options.method == COMPLEMENTARY and not data.unpaired:
        raise StudyError(
            "Complementary learning needs coarse runs that have no fine result, and the study has "
            "none. Add some, or use the method 'auto'."
        )
    uses_unpaired = bool(data.unpaired) and options.method != SUPERVISED
    if uses_unpaired and COMPLEMENTARY in (options.method, recipe.unpaired_stage):
        return [Stage(COMPLEMENTARY, 0, 1)]

    is_long = (options.steps or np.inf) >= recipe.min_steps_for_all_stages and (
        options.seconds or np.inf
    ) >= recipe.min_seconds_for_all_stages
    is_enabled = {
        # The labels beat the network's own prediction only as a mean over mirror images.
        SELF_TRAINING: is_long and uses_unpaired and has_mirrors and data.is_refinable,
        # On one mesh, mirror images may take the capacity that would learn its fixed errors.
        UNMIRRORED: has_mirrors and has_fixed_mesh,
        REFINED_MESHES: is_long and data.build_refined_pair is not None,
        ALL_PAIRS: True,
    }
    stages, end = list[Stage](), 1.0
    for name, fraction in reversed(list(recipe.later_stages.items())):
        if is_enabled[name]:
            stages.insert(0, Stage(name, end - fraction, end))
            end -= fraction
    return [Stage(SUPERVISED, 0, end), *stages]


def estimate_step_cost(
    coarse_node_count: float, fine_node_count: float, axis_count: int, is_on_gpu: bool = False
) -> float:
    """Return 1000 + coarse nodes + 0.4 fine nodes; a node counts 1.8 in 3D, 0.01 on a GPU.

    This is a fit to the default network's time per step on one core, from 50 to 4,000 coarse nodes.
    """
    node_cost = coarse_node_count + _FINE_NODE_COST * fine_node_count
    node_cost *= _NODE_COST_FACTOR_3D if axis_count == 3 else 1
    return _FIXED_STEP_COST + node_cost * (_GPU_NODE_COST if is_on_gpu else 1)


def compute_default_step_count(
    recipe: TrainingRecipe, step_cost: float, pair_count: int, is_on_gpu: bool = False
) -> int:
    """Return the recipe's maximum, or fewer steps for the same total cost, but at least 1,000."""
    limits = [
        recipe.max_gpu_step_count if is_on_gpu else recipe.max_step_count,
        recipe.max_steps_per_pair * pair_count,
    ]
    if recipe.step_cost_factor:
        step_count = round(_TOTAL_COST / (step_cost * recipe.step_cost_factor), -2)
        limits.append(max(step_count, _MIN_STEP_COUNT))
    return int(min(limits))
