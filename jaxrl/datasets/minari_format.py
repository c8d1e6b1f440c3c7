"""Reads and writes Minari datasets, through Minari's storage classes."""

import contextlib
import io
import re
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from pydantic import BaseModel, Json, ValidationError

from jaxrl.datasets import columns
from jaxrl.datasets.conversion import map_spaces
from jaxrl.datasets.dataset import Episode, StoredDataset, translate_episode_errors
from jaxrl.datasets.recorded_env import RecordedEnv
from jaxrl.envs.atari import AtariProtocol
from jaxrl.envs.masks import find_mask
from jaxrl.errors import UserError, import_extra
from jaxrl.types import EnvSpec, ObservationKind, ObservationLayout, Tree

FORMAT_VERSION = 2
_ENV_SETTINGS = {"env", "env_kwargs", "time_limit", "frame_stack", "atari"}


class _CollectionRecord(BaseModel):
    """The `jaxrl` entry of the metadata. The defaults are those of format version 1.

    Other keys are ignored, so that a file cannot choose any other setting of a run.
    """

    format_version: int
    env: str
    env_kwargs: dict[str, Any] | None
    time_limit: int | None
    frame_stack: int | None
    atari: AtariProtocol | None
    wrappers: list[str] | None = None
    observation_layout: ObservationLayout = "auto"
    observation_kind: ObservationKind | None = None
    behavior_version: Literal[1, 2] = 1


class _Metadata(BaseModel):
    """The entries of metadata.json that jaxrl reads or requires."""

    total_episodes: int
    total_steps: int
    # If a space is absent, Minari finds it by importing the environment that the dataset names.
    observation_space: str
    action_space: str
    env_spec: Json[RecordedEnv] | None = None
    eval_env_spec: Json[RecordedEnv] | None = None
    jaxrl: dict[str, Any] | None = None


@dataclass(frozen=True)
class _JpegImages:
    """Images `[T, ...]` that are decoded a slice at a time; Minari decodes a whole episode."""

    files: Sequence[Any]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: slice) -> np.ndarray:
        pillow = import_extra("PIL.Image", "offline")
        try:
            images = [pillow.open(io.BytesIO(file), formats=["JPEG"]) for file in self.files[index]]
            return np.stack(images)
        except OSError as error:
            raise ValueError(f"an image is corrupt: {error}") from error


def read_dataset(data_directory: Path) -> StoredDataset:
    """Opens a Minari dataset in any of its storage formats.

    Args:
        data_directory: The directory that holds metadata.json.

    Raises:
        UserError: If the dataset is corrupt, or its storage needs a package that is missing.
    """
    name = str(data_directory.parent)
    with _translate_read_errors(name):
        metadata = _Metadata.model_validate_json((data_directory / "metadata.json").read_bytes())
        storage = _import_storage_module().MinariStorage.read(data_directory)
        origin = _read_origin(metadata, name)
    space = storage.observation_space

    def read_episodes() -> Iterator[Episode]:
        with _translate_read_errors(name):
            records = _disable_jpeg_decoding(storage).get_episodes(range(metadata.total_episodes))
            for index, record in enumerate(records):
                with translate_episode_errors(name, index):
                    episode = _parse_episode(record, space, has_discounts=bool(metadata.jaxrl))
                yield episode

    return StoredDataset(
        name=name,
        path=data_directory,
        observation_space=space,
        action_space=storage.action_space,
        timestep_count=metadata.total_steps + metadata.total_episodes,
        read_episodes=read_episodes,
        **origin,
    )


def write_dataset(
    out: Path, spec: EnvSpec, settings: dict[str, Any], episodes: Iterable[tuple[Episode, bool]]
) -> None:
    """Writes encoded episodes as a Minari dataset, without loss.

    Args:
        out: The dataset's directory, which appears only once it is complete.
        spec: The spec of the environment that the episodes come from.
        settings: The fields of the run's config as JSON. Those that build the environment are
            recorded.
        episodes: Each episode, and whether it terminated rather than being truncated.

    Raises:
        UserError: If Minari cannot store the observations, or the actions are not Discrete.
    """
    minari = import_extra("minari", "offline")
    if spec.continuous or spec.action_parts:
        raise UserError("jaxrl collect records Discrete actions only.")
    observation_space = make_frame_space(spec.frame)
    action_space = spaces.Discrete(spec.num_actions)
    versions = {"format_version": FORMAT_VERSION, "behavior_version": 2}
    record = _CollectionRecord.model_validate(
        {**versions, **settings, "observation_kind": spec.observation_kind}
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "dataset").absolute()  # for Minari
        staging_directory.mkdir()
        storage = _import_storage_module().MinariStorage.new(
            staging_directory / "data",
            observation_space,
            action_space,
            _find_gymnasium_spec(record, observation_space, action_space),
            jpeg_encoding=False,
        )
        storage.update_episodes(
            _make_episode_buffer(minari, episode, terminated) for episode, terminated in episodes
        )
        storage.update_metadata(
            {
                "dataset_id": _make_dataset_id(out.name),
                "minari_version": minari.__version__,
                "jaxrl": record.model_dump(mode="json"),
            }
        )
        staging_directory.rename(out)


def _import_storage_module() -> Any:
    return import_extra("minari.dataset.minari_storage", "offline")


@contextlib.contextmanager
def _translate_read_errors(name: str) -> Generator[None]:
    try:
        yield
    except UserError:
        raise
    except ImportError as error:  # Minari's message names the package and its extra
        raise UserError(f"Cannot read {name}: {error}.") from error
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"])) or "the file"
        raise UserError(f"{name} has invalid metadata: {location}: {details['msg']}.") from error
    except (OSError, LookupError, ValueError, TypeError, AssertionError, RuntimeError) as error:
        raise UserError(f"{name} is truncated, corrupt or unreadable: {error!r}.") from error


def _read_origin(metadata: _Metadata, name: str) -> dict[str, Any]:
    """Returns the fields of `StoredDataset` that say where the observations come from."""
    if metadata.jaxrl:
        if (version := metadata.jaxrl["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{name} has format version {version}, and this jaxrl reads versions 1 to "
                f"{FORMAT_VERSION}. Upgrade jaxrl."
            )
        record = _CollectionRecord.model_validate(metadata.jaxrl)
        settings = record.model_dump(include=_ENV_SETTINGS)
        if record.observation_layout != "auto":
            settings["observation_layout"] = record.observation_layout
        return {
            "settings": settings,
            "wrapper_names": tuple(record.wrappers or ()),
            "encoding_version": record.behavior_version,
            "encoded_kind": record.observation_kind,
        }
    if env := metadata.eval_env_spec or metadata.env_spec:
        return {"settings": env.get_settings(), "wrapper_names": env.get_wrapper_names()}
    return {"settings": {}}


def _disable_jpeg_decoding(storage: Any) -> Any:
    """Returns a storage that yields images as stored, as Minari does for an unknown space."""
    if not storage.jpeg_encoding:
        return storage
    is_image_space = _import_storage_module().is_image_space
    space = map_spaces(
        lambda leaf: spaces.Space() if is_image_space(leaf) else leaf, storage.observation_space
    )
    return type(storage)(storage.data_path, space, storage.action_space)


def _parse_episode(record: Mapping[str, Any], space: spaces.Space, has_discounts: bool) -> Episode:
    infos = record["infos"] or {}
    if has_discounts:  # a lost life ends the return inside an episode
        continues = columns.parse_flags("infos['discount']", infos["discount"][1:])
    else:
        continues = ~columns.parse_flags("terminations", record["terminations"])
    return Episode(
        observations=_parse_observations(space, record["observations"]),
        actions=columns.parse_integers("actions", record["actions"]),
        rewards=columns.parse_rewards("rewards", record["rewards"]),
        discounts=continues.astype(np.float32),
        action_masks=find_mask(infos, behavior_version=2),
    )


def _parse_observations(space: spaces.Space, stored: Any) -> Tree:
    if isinstance(space, spaces.Dict):
        return {key: _parse_observations(space[key], part) for key, part in stored.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_parse_observations(*pair) for pair in zip(space, stored, strict=True))
    if isinstance(space, spaces.Text):
        return np.array(stored, str)
    shape = (len(stored), *(space.shape or ()))
    # The metadata of older datasets does not say whether images are compressed.
    if len(shape) > 2 and np.ndim(stored[0]) < 2:
        if isinstance(stored[0], list):
            return np.array(stored, space.dtype).reshape(shape)
        return _JpegImages(stored, shape)
    if stored.dtype.kind not in columns.NUMERIC_KINDS:
        raise ValueError(f"observations have dtype {stored.dtype}, and must hold numbers")
    return stored


def _find_gymnasium_spec(
    record: _CollectionRecord, observation_space: spaces.Space, action_space: spaces.Space
) -> Any:
    """Returns a spec for Minari's `recover_environment`, if Gymnasium has one of these shapes."""
    if record.wrappers:
        return None
    env_id = record.env.removeprefix("gymnasium:")
    kwargs = record.env_kwargs or {}
    # A dictionary may be the tagged JSON of a tuple or an array, which only jaxrl decodes.
    if env_id not in gymnasium.registry or any(isinstance(x, dict) for x in kwargs.values()):
        return None
    with (
        contextlib.suppress(gymnasium.error.Error, TypeError),
        gymnasium.make(env_id, record.time_limit, **kwargs) as env,
    ):
        has_same_shape = env.observation_space.shape == observation_space.shape
        if has_same_shape and env.action_space == action_space:
            return env.spec
    return None


def make_frame_space(frame: Tree) -> spaces.Space:
    """Returns the widest space of the encoded observations that `EnvSpec.frame` describes."""
    if isinstance(frame, dict):
        if invalid_keys := [key for key in frame if "/" in key or key in ("", ".")]:
            raise UserError(f"Minari cannot store an observation named {invalid_keys[0]!r}.")
        return spaces.Dict({key: make_frame_space(part) for key, part in frame.items()})
    if isinstance(frame, tuple):
        return spaces.Tuple(map(make_frame_space, frame))
    low, high = {"f": (-np.inf, np.inf), "u": (0, 255), "b": (0, 1)}[frame.dtype.kind]
    return spaces.Box(low, high, frame.shape, frame.dtype)


def _make_dataset_id(directory_name: str) -> str:
    """Minari requires word characters, and a version suffix."""
    dataset_id = re.sub(r"[^\w-]", "-", directory_name)
    return dataset_id if re.search(r".-v\d+$", dataset_id) else f"{dataset_id}-v0"


def _make_episode_buffer(minari: ModuleType, episode: Episode, terminated: bool) -> Any:
    step_count = len(episode.actions)
    is_last = np.arange(step_count) == step_count - 1
    return minari.data_collector.EpisodeBuffer(
        observations=jax.tree.map(np.asarray, episode.observations),
        actions=episode.actions.astype(np.int64),
        rewards=episode.rewards,
        terminations=is_last & terminated,
        truncations=is_last & (not terminated),
        infos={"discount": np.concatenate([[1], episode.discounts], dtype=np.float32)},
    )
