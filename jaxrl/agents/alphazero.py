"""AlphaZero (Silver et al. 2018), with the gating of AlphaGo Zero (Silver et al. 2017)."""

from dataclasses import KW_ONLY
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.agents.base import GradientAgent, Policy, static_field
from jaxrl.agents.forward import TrainingNetwork, apply_network, init_network
from jaxrl.agents.minibatches import flatten_leading_axes
from jaxrl.agents.variables import Network
from jaxrl.ops.exploration import select_best_action
from jaxrl.ops.returns import vtrace
from jaxrl.ops.schedules import Schedule, StepCounter, evaluate_schedule
from jaxrl.ops.search import Gumbel, Model, Search, SearchResult, run_search
from jaxrl.ops.sharding import map_shards, shard_batch
from jaxrl.ops.trees import index_tree
from jaxrl.types import (
    Array,
    EnvSpec,
    Metrics,
    Scalar,
    Symmetries,
    TimeStep,
    Trajectory,
    Tree,
    UpdateInfo,
    split_mask,
)

_ILLEGAL_LOGIT = -1e9  # finite, so that a zero target probability contributes no NaN


class AlphaZeroState(NamedTuple):
    """The state of `AlphaZero`.

    Attributes:
        policy: The best network so far, which generates the self-play games.
        candidate: The network that is being trained.
        elo: The Elo rating of `policy`, relative to the initial network.
        optimizer: The candidate's optimiser state.
        steps: The number of self-play moves so far.
    """

    policy: Policy
    candidate: Policy
    elo: jax.Array
    optimizer: optax.OptState
    steps: StepCounter


class Examples(NamedTuple):
    """B training positions.

    Attributes:
        board: [B, H, W, C], the network's input.
        legal: [B, A], the legal-move mask.
        probabilities: [B, A], the policy target from the search.
        value: [B], the value target for the player to move.
    """

    board: Array
    legal: Array
    probabilities: Array
    value: Array


class AlphaZero(GradientAgent):
    """Self-play with tree search, for two-player zero-sum games.

    `update` trains a candidate network, which replaces the acting policy only when `apply_gate`
    accepts it. The remaining fields are those of `GradientAgent`.

    Attributes:
        network: Maps boards [B, ...] to move logits [B, A] and values [B].
        model: Maps one game's state and a move to the next position.
        symmetries: The game's symmetries, for data augmentation. None disables it.
        search: The search algorithm, `Gumbel` or `PUCT`.
        simulations: Simulations per move. With 0, the network plays without search.
        rollout_length: How many timesteps at the end of each training window are new.
        gradient_steps: Gradient steps per update.
        batch_size: Positions per gradient step.
        lambda_: The TD(lambda) parameter that mixes later search values into the value targets.
            At 1 the target is the game's outcome.
        value_weight: The weight of the value loss.
        epsilon: The fraction of self-play moves that are uniformly random.
        gate_threshold: The score, from 0 to 1, at which the candidate is accepted.
    """

    network: Network = struct.field(pytree_node=False)
    model: Model = struct.field(pytree_node=False)
    _: KW_ONLY
    symmetries: Symmetries | None = None
    search: Search = Gumbel()
    simulations: int = static_field(32)
    rollout_length: int = static_field(32)
    gradient_steps: int = static_field(32)
    batch_size: int = static_field(256)
    gamma: Scalar = 1.0
    lambda_: Scalar = 1.0
    value_weight: Scalar = 1.0
    epsilon: Schedule = 0.0
    gate_threshold: Scalar = 0.5

    def init(self, key: jax.Array, spec: EnvSpec) -> AlphaZeroState:
        """Initialise the network, as both the policy and the candidate, and the optimiser.

        Args:
            key: The PRNG key of the initial weights.
            spec: The game's observation and action specification.

        Returns:
            The state before any update.
        """
        inputs, _ = self.make_dummy_input(spec)
        policy = Policy(init_network(self.network, key, inputs), statistics=None)
        state = AlphaZeroState(
            policy=policy,
            candidate=policy,
            elo=jnp.float32(0),
            optimizer=self.init_optimizer(policy.params),
            steps=StepCounter.zero(),
        )
        return self.replace_policy(state, policy)

    def replace_policy(self, state: AlphaZeroState, policy: Policy) -> AlphaZeroState:
        """Return `state` with `policy` as both its best network and its candidate."""
        # The candidate is a copy, because one buffer cannot be donated twice.
        return state._replace(policy=policy, candidate=jax.tree.map(jnp.copy, policy))

    def get_exploration(self, steps: Scalar) -> jax.Array:
        """Return epsilon after `steps` agent steps."""
        return evaluate_schedule(self.epsilon, steps)

    def plan(
        self, policy: Policy, key: jax.Array, position: TimeStep, noisy: bool = False
    ) -> SearchResult:
        """Search from N positions.

        Args:
            policy: The `policy` or the `candidate` of the agent's state.
            key: The PRNG key of the search.
            position: N positions. A search needs `position.state`; where that is None, the result
                is the network's own, and its action is the legal move with the highest logit.
            noisy: Whether the search explores, as in self-play.

        Returns:
            The selected moves [N], the improved policy [N, A] and the Q-values [N, A].
        """

        def predict(observation: Tree) -> tuple[jax.Array, jax.Array]:
            board, _ = split_mask(observation)
            return apply_network(self.network, policy.params, board)

        if position.state is None:
            return run_search(self.search, predict, self.model, 0, self.gamma, noisy, key, position)
        search = partial(
            run_search, self.search, predict, self.model, self.simulations, self.gamma, noisy
        )
        return map_shards(search, key, position)

    def act(
        self,
        policy: Policy,
        key: jax.Array,
        timestep: TimeStep,
        memory: None = None,
        explore: Scalar = 0.0,
        training: bool = True,
    ) -> tuple[jax.Array, None, Metrics]:
        """Select the search's moves, or random legal ones.

        Args:
            policy: The `policy` or the `candidate` of the agent's state.
            key: The PRNG key of the search and of the random moves.
            timestep: N positions. With `timestep.state=None` there is no search, and the move is
                the network's best legal one.
            memory: Unused.
            explore: The probability of a uniformly random legal move.
            training: Whether the search explores.

        Returns:
            Moves [N], no memory, and the extras that `update` needs: the search's `probabilities`
            [N, A] and `value` [N], and `planned` [N], whether the move is the search's.
        """
        search_key, explore_key = jax.random.split(key)
        result = self.plan(policy, search_key, timestep, noisy=training)
        num_envs, num_actions = result.q_values.shape
        uniform = jax.random.uniform(explore_key, (num_envs, 1 + num_actions))
        is_random = uniform[:, 0] < explore
        random_action = select_best_action(uniform[:, 1:], timestep.observation)
        action = jnp.where(is_random, random_action, result.action)
        extras = {
            "probabilities": result.probabilities,
            "value": result.value,
            "planned": action == result.action,
        }
        return action, None, extras

    def update(
        self, state: AlphaZeroState, key: jax.Array, batch: Trajectory
    ) -> tuple[AlphaZeroState, UpdateInfo]:
        """Train the candidate on positions that are sampled from a window of self-play.

        Args:
            state: From `init` or the previous call.
            key: The PRNG key of the sampled positions, the symmetries and dropout.
            batch: The window [T + 1, N], with the extras of `act`.

        Returns:
            The next state, and metrics that are averaged over the gradient steps.
        """
        sample_key, symmetry_key = jax.random.split(key)
        examples, is_valid = self._make_examples(batch)
        shape = (self.gradient_steps, self.batch_size)
        ranks = jax.random.randint(sample_key, shape, 0, is_valid.sum())
        minibatch_indices = jnp.flatnonzero(is_valid, size=len(is_valid))[ranks]
        symmetry_keys = jax.random.split(symmetry_key, self.gradient_steps)

        def train_minibatch(
            carry: tuple[Tree, optax.OptState], inputs: tuple[jax.Array, jax.Array]
        ) -> tuple[tuple[Tree, optax.OptState], Metrics]:
            params, optimizer = carry
            key, indices = inputs
            minibatch = self.apply_random_symmetries(key, index_tree(examples, indices))
            compute_loss = partial(self._compute_loss, examples=shard_batch(minibatch))
            step = self.train_network(
                self.network, key, compute_loss, params, optimizer, state.steps.value
            )
            return (step.params, step.optimizer), {**step.metrics, **step.auxiliary}

        (params, optimizer), metrics = jax.lax.scan(
            train_minibatch,
            (state.candidate.params, state.optimizer),
            (symmetry_keys, minibatch_indices),
        )
        new_move_count = jnp.sum(~batch.first[-self.rollout_length :])
        next_state = state._replace(
            candidate=state.candidate._replace(params=params),
            optimizer=optimizer,
            steps=state.steps.add(new_move_count),
        )
        return next_state, UpdateInfo(jax.tree.map(jnp.mean, metrics))

    def _compute_loss(
        self, network: TrainingNetwork, examples: Examples
    ) -> tuple[jax.Array, Metrics]:
        """-pi^T log p + value_weight (z - v)^2; `weight_decay` replaces the paper's L2 term."""
        logits, value = network(examples.board)
        logits = jnp.where(examples.legal, logits, _ILLEGAL_LOGIT)
        policy_loss = optax.softmax_cross_entropy(logits, examples.probabilities).mean()
        value_loss = jnp.mean((value - examples.value) ** 2)
        loss = policy_loss + self.value_weight * value_loss
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss}

    def compute_value_targets(self, batch: Trajectory) -> jax.Array:
        """Compute lambda-returns whose traces are cut at each random move.

        Args:
            batch: A window of self-play [T + 1, N], with the extras of `act`.

        Returns:
            Targets [T, N], each for the player to move.
        """
        value = batch.extras["value"]
        ratio = jnp.where(batch.extras["planned"][:-1], 1.0, 0.0)
        targets, _ = vtrace(
            batch.reward, batch.discount, batch.first, value, ratio, self.gamma, self.lambda_
        )
        return targets

    def apply_random_symmetries(self, key: jax.Array, examples: Examples) -> Examples:
        """Transform each example by one of `symmetries`, chosen uniformly.

        Args:
            key: The PRNG key of the choices.
            examples: B examples.

        Returns:
            The transformed examples, whose values are unchanged.
        """
        if self.symmetries is None:
            return examples
        choice = jax.random.randint(key, examples.value.shape, 0, len(self.symmetries.cells))
        cell_order = jnp.asarray(self.symmetries.cells)[choice]
        action_order = jnp.asarray(self.symmetries.actions)[choice]
        permute = jax.vmap(lambda array, order: array[order])
        cells = examples.board.reshape(*cell_order.shape, -1)
        return examples._replace(
            board=permute(cells, cell_order).reshape(examples.board.shape),
            legal=permute(examples.legal, action_order),
            probabilities=permute(examples.probabilities, action_order),
        )

    def apply_gate(
        self, state: AlphaZeroState, results: Array, rating_results: Array
    ) -> tuple[AlphaZeroState, Metrics]:
        """Rate the candidate, and make it the policy if its score reaches `gate_threshold`.

        Args:
            state: The agent's state.
            results: [games], the candidate's results against the policy: 1 for a win, 0 for a draw
                and -1 for a loss.
            rating_results: [games], its results in other games, which determine its Elo rating.
                The games that select a candidate overestimate it, and that bias would accumulate.

        Returns:
            The next state, and the candidate's `wins`, `draws`, `losses`, `elo` and `accepted`.
        """
        wins = jnp.sum(results == 1)
        draws = jnp.sum(results == 0)
        losses = jnp.sum(results == -1)
        accepted = (wins + draws / 2) / len(results) >= self.gate_threshold
        # One extra draw keeps the rating finite when one side wins every game.
        odds = (jnp.sum(1 + rating_results) + 1) / (jnp.sum(1 - rating_results) + 1)
        elo = state.elo + 400 * jnp.log10(odds)
        next_state = state._replace(
            policy=optax.tree.where(accepted, state.candidate, state.policy),
            elo=jnp.where(accepted, elo, state.elo),
        )
        metrics = {"wins": wins, "draws": draws, "losses": losses, "elo": elo, "accepted": accepted}
        return next_state, metrics

    def _make_examples(self, batch: Trajectory) -> tuple[Examples, jax.Array]:
        """Return a window's T * N examples, and which of them to train on."""
        board, legal = split_mask(batch.observation)
        assert legal is not None
        examples = Examples(
            board=index_tree(board, slice(-1)),
            legal=legal[:-1],
            probabilities=batch.extras["probabilities"][:-1],
            value=self.compute_value_targets(batch),
        )
        examples = flatten_leading_axes(examples)
        # A terminal position has no move, and an unwritten slot of the window has no policy target.
        has_move = ~jnp.ravel(batch.first[1:])
        return examples, has_move & jnp.any(examples.probabilities, axis=-1)
