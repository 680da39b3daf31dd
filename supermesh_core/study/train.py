"""`train`: from a study to a model file."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from supermesh_core.arguments import check_types
from supermesh_core.errors import (
    FileError,
    ModelFileError,
    SuperMeshError,
    convert_errors,
    require_extra,
)
from supermesh_core.io.results import Step
from supermesh_core.model.model import Model
from supermesh_core.networks.protocol import NetworkConfig
from supermesh_core.networks.registry import get_network_entry
from supermesh_core.predictors.model_file import find_model_path, read_model, write_model
from supermesh_core.predictors.trained_model import TrainedModel
from supermesh_core.storage import check_output_path, is_supermesh_output
from supermesh_core.study.loading import load_training_data
from supermesh_core.study.observations import add_observations
from supermesh_core.study.quantities.recording import compute_parameter_ranges, record_pairs
from supermesh_core.study.study import Study, open_study
from supermesh_core.training.options import TrainingOptions

logger = logging.getLogger(__name__)


@check_types
def train(
    study: Study | str | Path,
    output: str | Path | None = None,
    *,
    fields: Sequence[str] | None = None,
    step: Step = None,
    time: float | None = None,
    steps: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    network: str = "default",
    width: int | None = None,
    depth: int | None = None,
    node_centring: bool = True,
    message_centring: bool = True,
    method: str = "auto",
    from_model: str | Path | None = None,
    device: str = "auto",
    memory: float | None = None,
    weights_only: bool = False,
    force: bool = False,
    progress: Callable[[float, float], None] | None = None,
    callback: Callable[[dict[str, float]], None] | None = None,
) -> Model:
    """Train a model on a study's pairs, a fifth of which are held out until the last stage.

    Ctrl-C or SIGTERM stops training, and the best weights so far are returned. An unfinished model
    never replaces `output`: if that file exists, the model is written to `NAME.unfinished.npz`.
    The same call then resumes from `OUTPUT.checkpoint`.

    Parameters
    ----------
    study
        A directory with `coarse/` and `fine/`, whose files are paired by stem.
    output
        The `.npz` file to write the model to, if any.
    fields
        The arrays to learn. By default, the real-valued ones that coarse and fine runs share.
    step
        The time step to use: an index from 0, `"last"` or `"all"`. By default all, paired by time,
        but only the last of a steady OpenFOAM run.
    time, steps
        How long to train, in seconds or in steps. By default the step count follows from the size
        of the meshes. Only with `time` does the model depend on the machine's speed.
    batch
        The examples in a step; under `torchrun`, in each process. By default 1; on a GPU 4, except
        for the paper's networks and the complementary method.
    learning_rate
        The peak learning rate of the first stage. By default 0.008; 0.0024 for a new general
        network, and 0.001 for the paper's networks.
    seed
        Fixes the validation cases, the initial weights and the order of the examples.
    network
        `"default"`, `"general"`, or one of the paper's: gcn, sage, gat, gtr, gin, mgn.
    width, depth
        The size of a node's state, and the number of message-passing layers. By default 48 and 4;
        for the paper's networks 30 and 3, on each mesh. The general network's are fixed.
    node_centring, message_centring
        The paper's switches, for its networks.
    method
        `"auto"`, `"supervised"`, or the paper's `"complementary"` learning.
    from_model
        A model to fine-tune. Its fields and its network are kept; for a general model, `fields`
        may name the study's array.
    device
        `"auto"`, `"cpu"` or `"cuda"`.
    memory
        The GB for caching runs and examples; the rest stays on disk. By default 40% of all.
    weights_only
        Store neither the fine mesh nor any fine result in the model. `compute_table` then needs
        pairs in its own study to give a band.
    force
        Allow `output` and its checkpoint to replace files that SuperMesh did not write.
    progress
        Called after every step with the completed fraction and the best validation error so far.
    callback
        Called after every step with its row of `Model.history`, as a dictionary.

    Returns
    -------
    Model

    Raises
    ------
    SuperMeshError
        If an option or the study is invalid, a file cannot be written, or training diverges.

    Examples
    --------
    >>> model = train("study", "part.npz", fields=["von_mises"])  # doctest: +SKIP
    >>> model.history["train_loss"][-1]  # doctest: +SKIP
    """
    fields = [fields] if isinstance(fields, str) else fields
    config = NetworkConfig(
        str(network).lower(), node_centring, message_centring, width=width, depth=depth
    )
    base_path = None if from_model is None else find_model_path(from_model)
    base_model = read_model(base_path) if base_path else None
    if base_model:
        config = _check_fine_tuning_options(base_model, config, fields)
    options = TrainingOptions(
        time, steps, seed, config, method, device, batch, memory, weights_only, learning_rate
    )
    path = None if output is None else check_output_path(output, force, suffix=".npz")
    checkpoint_path = path and check_output_path(f"{path}.checkpoint", force)
    study = open_study(study)
    with require_extra("train", "Training"):
        from threadpoolctl import threadpool_limits

        from supermesh_core.training.checkpoint import Checkpoint
        from supermesh_core.training.distributed import join_process_group
        from supermesh_core.training.fit import TrainingFailedError, fit_model
        from supermesh_core.training.loop import Monitor, defer_stop_signals
        from supermesh_core.training.recipes import select_recipe
        from supermesh_core.training.trainer import DivergenceError
    recipe = select_recipe(options, base_model is not None)
    checkpoint = Checkpoint(checkpoint_path, force) if checkpoint_path else None

    # The rounding of a matrix product depends on the number of BLAS threads.
    with threadpool_limits(1, "blas"), join_process_group(device) as process_group:
        loaded = load_training_data(
            study,
            fields,
            step=step,
            base_model=base_model,
            cache_bytes=options.cache_bytes,
            weights_only=weights_only,
        )
        if base_model and get_network_entry(config.name).takes_single_magnitude:
            base_model = _rename_field(base_model, *loaded.data.associations)
        failure = None
        try:
            trained = fit_model(
                loaded.data,
                options,
                base_model=base_model,
                recipe=recipe,
                monitor=Monitor(progress, callback),
                checkpoint=checkpoint,
                process_group=process_group,
            )
        except TrainingFailedError as error:
            trained, failure = error.model, error
        trained = replace(trained, stored_mesh=loaded.stored_mesh)
        # A general model's pairs are unrelated parts, which say nothing about a user's quantity.
        if recipe.range_type != "general" and process_group.rank == 0:
            trained = add_observations(trained, loaded.data.pairs)
            ranges = compute_parameter_ranges(study, loaded.samples)
            trained = replace(trained, parameter_ranges=ranges)
            if not (weights_only or failure or trained.training["interrupted"]):
                try:
                    with defer_stop_signals() as stop_request, convert_errors():
                        records = record_pairs(trained, study, loaded.samples, stop_request.is_set)
                    trained = replace(trained, records=records)
                except SuperMeshError as error:  # the weights are still worth saving
                    logger.warning("The model has no records of its pairs for tables: %s", error)

    if process_group.rank == 0:
        if failure or trained.training["interrupted"]:
            has_diverged = failure and isinstance(failure.__cause__, DivergenceError)
            resume_path = None if has_diverged else checkpoint_path  # it would diverge again
            _save_unfinished_model(trained, failure, path, resume_path, base_path)
        elif path and checkpoint:
            try:
                write_model(trained, path, force)
            except FileError as error:
                raise FileError(f"{error}{_describe_resuming(checkpoint.path)}") from error
            checkpoint.delete_file()
    return Model(path.stem if path else study.name, trained)


def _check_fine_tuning_options(
    base_model: TrainedModel, config: NetworkConfig, fields: Sequence[str] | None
) -> NetworkConfig:
    """Return the base model's network, unless the options ask for another or for other fields."""
    group = base_model.groups[0]
    as_option = replace(group.config, edges_per_cell=True, limits_gradients=True)
    is_same_network = config in (NetworkConfig(), as_option)
    max_field_count = 1 if group.network_entry.takes_single_magnitude else 0
    if not is_same_network or len(fields or ()) > max_field_count:
        raise SuperMeshError("Fine-tuning keeps the model's fields and network: give neither.")
    return group.config


def _rename_field(model: TrainedModel, name: str) -> TrainedModel:
    (group,), (field,) = model.groups, model.fields
    return replace(model, groups=(replace(group, fields=(replace(field, name=name),)),))


def _save_unfinished_model(
    model: TrainedModel,
    failure: Exception | None,
    path: Path | None,
    checkpoint_path: Path | None,
    base_path: Path | None,
) -> None:
    """Write the model without replacing a finished one, and report in one message."""
    message = str(failure or f"Interrupted after {model.training['steps']:,} steps.")
    if path:
        unfinished_path = _find_unfinished_path(path, base_path) if path.exists() else path
        try:
            write_model(model, unfinished_path)
            message += f" The best weights so far are in {unfinished_path}."
        except FileError as error:
            if not (failure and isinstance(failure.__cause__, FileError)):  # else the same cause
                message += f" {error}"
            failure = error
        if unfinished_path != path:
            message += f" {path} is unchanged."
        message += _describe_resuming(checkpoint_path)
    if failure:
        raise SuperMeshError(message) from failure
    logger.warning("%s", message)


def _find_unfinished_path(path: Path, base_path: Path | None) -> Path:
    """Return the first of NAME.unfinished.npz, NAME.unfinished-2.npz... that may be written.

    That is a new file, or an unfinished model other than the one being fine-tuned.
    """
    for number in count(1):
        candidate = path.with_suffix(f".unfinished{f'-{number}' if number > 1 else ''}.npz")
        if not candidate.exists():
            break
        with suppress(ModelFileError):
            is_base = base_path and candidate.samefile(base_path)
            if not is_base and read_model(candidate).training.get("interrupted"):
                break
    return candidate


def _describe_resuming(checkpoint_path: Path | None) -> str:
    if not (checkpoint_path and is_supermesh_output(checkpoint_path)):
        return ""
    return f" Run the same command again to resume from {checkpoint_path}."
