"""Games between two networks, and the gate that they decide."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.alphazero import AlphaZero
from jaxrl.envs.backends.pgx import GameEnv
from jaxrl.ops.trees import index_tree
from jaxrl.protocols import Agent, JaxEnvironment
from jaxrl.runner.devices import use_mesh
from jaxrl.runner.drivers.rollout_worker import RolloutWorker
from jaxrl.runner.learner import Learner
from jaxrl.types import Metrics, TimeStep, Tree
from jaxrl.workers.pool import WorkerPool, partition_range


class Match(NamedTuple):
    """A request for games between two policies.

    Attributes:
        candidate: The policy whose results are returned.
        best: Its opponent.
        seed: Seeds the openings.
        opening_count: The number of random openings. Each is played from both sides.
        opening_moves: The most random moves in an opening.
    """

    candidate: Tree
    best: Tree
    seed: int
    opening_count: int
    opening_moves: int


@partial(jax.jit, static_argnames="opening_moves")
def play_games(
    agent: Agent,
    env: JaxEnvironment,
    policies: tuple[Tree, Tree],
    key: jax.Array,
    opening_moves: int,
) -> jax.Array:
    """Play each of N random openings from both sides.

    Returns:
        The results [2, N] of the first of the two `policies`: 1 for a win, 0 a draw, -1 a loss.
    """
    stacked_policies = jax.tree.map(lambda *pair: jnp.stack(pair), *policies)
    random_moves = jax.random.randint(key, (env.num_envs,), opening_moves // 2, opening_moves + 1)

    def is_any_game_open(carry: tuple[jax.Array, TimeStep]) -> jax.Array:
        _, position = carry
        return ~jnp.all(position.last)

    def play_move(side: jax.Array, carry: tuple[jax.Array, TimeStep]) -> tuple[jax.Array, TimeStep]:
        turn, position = carry
        policy = index_tree(stacked_policies, (turn + side) % 2)
        move_key = jax.random.fold_in(key, turn)
        explore = jnp.where(turn < random_moves, 1.0, 0.0)
        action, _, _ = agent.act(policy, move_key, position, None, explore, False)
        _, next_position = env.step(move_key, None, position, action)
        keep_if_over = partial(jax.vmap(jnp.where), position.last)
        return turn + 1, jax.tree.map(keep_if_over, position, next_position)

    def play_side(side: jax.Array) -> jax.Array:
        _, position = env.reset(key)
        _, position = jax.lax.while_loop(
            is_any_game_open, partial(play_move, side), (jnp.int32(0), position)
        )
        # `episode_return` is the first player's.
        return jnp.where(side == 0, position.episode_return, -position.episode_return)

    return jax.lax.map(play_side, jnp.arange(2))


def play_match(agent: Agent, env: Any, match: Match) -> np.ndarray:
    """Return the candidate's results [2 * opening_count] in the game of the `GameEnv` `env`."""
    env = env.replace(num_envs=match.opening_count)
    policies = (match.candidate, match.best)
    return np.ravel(
        play_games(agent, env, policies, jax.random.key(match.seed), match.opening_moves)
    )


class SelfPlayWorker(RolloutWorker):
    """An actor that also plays a `Match`, when it is called with one."""

    def __call__(self, weights: Any, steps: float = 0.0, is_random: bool = False) -> Any:
        if isinstance(weights, Match):
            return play_match(self.agent, self.env.jax_env, weights)  # ty: ignore[missing-attribute]
        return super().__call__(weights, steps, is_random)


class Arena:
    """Plays a learner's candidate against its best network."""

    def __init__(self, learner: Learner, env: GameEnv, game_count: int, opening_moves: int) -> None:
        self._learner = learner
        self._env = env
        self._opening_count = math.ceil(game_count / 2)
        self._opening_moves = opening_moves

    def evaluate_candidate(
        self, seed: tuple[int, ...], pool: WorkerPool | None = None
    ) -> dict[str, float]:
        """Play the games, apply the agent's gate to the learner's state, and return its metrics.

        Args:
            seed: Seeds the openings.
            pool: `SelfPlayWorker`s with no open request. Without them, the learner's devices play.
        """
        learner = self._learner
        results = self._play_candidate(seed, pool)
        # Without a gate, no game selects the candidate, so the same games can rate it.
        has_gate = learner.agent.gate_threshold > 0
        rating_results = self._play_candidate((*seed, 1), pool) if has_gate else results
        state, metrics = _apply_gate(learner.agent, learner.state.agent, results, rating_results)
        learner.state = learner.state._replace(agent=state)
        return {name: float(value) for name, value in metrics.items()}

    def _play_candidate(self, seed: tuple[int, ...], pool: WorkerPool | None) -> np.ndarray:
        learner = self._learner
        state = learner.state.agent
        match_count = min(pool.size if pool else 1, self._opening_count)
        seeds = np.random.default_rng(seed).integers(2**31, size=match_count).tolist()
        openings = partition_range(self._opening_count, match_count)
        matches = [
            Match(state.candidate, state.policy, match_seed, len(indices), self._opening_moves)
            for match_seed, indices in zip(seeds, openings, strict=True)
        ]
        if pool:
            return _play_on_pool(pool, jax.device_get(matches))
        with use_mesh(learner.placement):
            return play_match(learner.agent, self._env, matches[0])


@jax.jit
def _apply_gate(
    agent: AlphaZero, state: Tree, results: jax.Array, rating_results: jax.Array
) -> tuple[Tree, Metrics]:
    return agent.apply_gate(state, results, rating_results)


def _play_on_pool(pool: WorkerPool, matches: list[Match]) -> np.ndarray:
    results: dict[int, np.ndarray] = {}
    for index, match in enumerate(matches):
        pool.submit(index, match)
    while len(results) < len(matches):
        for index, result in pool.wait_for_results():
            if result is None:  # the worker was replaced
                pool.submit(index, matches[index])
            else:
                results[index] = result
    return np.concatenate(list(results.values()))
