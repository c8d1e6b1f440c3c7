from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agent_fixtures import KEY, FixedLogits, play_moves
from helpers import assert_trees_equal

from jaxrl import PUCT, AlphaZero, Experience, Game, GameEnv, Gumbel, Rollout, Trajectory
from jaxrl.agents.alphazero import Examples
from jaxrl.ops.sharding import BATCH_AXIS
from jaxrl.ops.trees import index_tree, stack_trees

GAME = Game("tic_tac_toe")
AGENT = AlphaZero(FixedLogits(), GAME)
STATE = AGENT.init(KEY, GameEnv(GAME).spec)

pytestmark = pytest.mark.xdist_group("alphazero")


def make_trajectory(moves, random_move_index=None):
    """Play `moves`, with a search value of 0.3 in every position."""
    timesteps = play_moves(GAME, moves)
    planned = np.ones(timesteps.reward.shape, bool)
    if random_move_index is not None:
        planned[random_move_index] = False
    return Trajectory(
        observation=timesteps.observation,
        reward=timesteps.reward,
        discount=timesteps.discount,
        first=timesteps.first,
        action=None,
        extras={"value": np.full_like(timesteps.reward, 0.3), "planned": planned},
    )


def get_final_position(moves):
    return index_tree(play_moves(GAME, moves), (-1, 0))


@pytest.mark.parametrize("search", [Gumbel(), PUCT()], ids=["gumbel", "puct"])
def test_search_takes_a_win_and_blocks_a_loss(search):
    positions = stack_trees([get_final_position([0, 3, 1, 4]), get_final_position([0, 3, 8, 4])])
    agent = AGENT.replace(search=search, simulations=200)
    result = jax.jit(agent.plan)(STATE.policy, KEY, positions)
    assert result.action.tolist() == [2, 5]
    assert result.q_values[0, 2] == 1
    assert not result.probabilities[0, np.array([0, 1, 3, 4])].any()


def test_without_a_game_state_the_move_is_the_networks_best_legal_one():
    position = stack_trees([get_final_position([0, 3, 1, 4])])._replace(state=None)
    policy = STATE.policy._replace(params=jnp.array([9.0, 0, 0, 0, 0, 0, 0, 1, 0]))
    action, _, _ = jax.jit(partial(AGENT.act, training=False))(policy, KEY, position)
    assert action.tolist() == [7]  # 0 is occupied, and a search would win with 2


def test_puct_samples_moves_only_before_temperature_moves():
    agent = AGENT.replace(search=PUCT(temperature_moves=1.0), simulations=20)
    move_counts = np.repeat([0, 1], 50)
    positions = index_tree(play_moves(GAME, [4]), (move_counts, 0))
    result = jax.jit(partial(agent.plan, noisy=True))(STATE.policy, KEY, positions)
    is_most_visited = result.action == result.probabilities.argmax(axis=1)
    assert not is_most_visited[:50].all()
    assert is_most_visited[50:].all()
    assert len(np.unique(result.probabilities[50:], axis=0)) > 25  # because of Dirichlet noise


def test_a_search_on_two_devices_matches_one_device():
    positions = index_tree(play_moves(GAME, [0, 3, 1, 4]), (np.arange(5), 0))
    policy = jax.device_get(STATE.policy)
    expected = jax.jit(AGENT.plan)(policy, KEY, positions)
    with jax.set_mesh(jax.sharding.Mesh(jax.devices(), (BATCH_AXIS,))):
        assert_trees_equal(jax.jit(AGENT.plan)(policy, KEY, positions), expected)


def test_value_targets_alternate_in_sign_and_ignore_the_next_game():
    targets = AGENT.compute_value_targets(make_trajectory([0, 3, 1, 4, 2, 8, 8]))
    np.testing.assert_allclose(targets[:5, 0], [1, -1, 1, -1, 1], rtol=1e-6)


def test_value_targets_bootstrap_at_a_random_move():
    targets = AGENT.compute_value_targets(make_trajectory([0, 3, 1, 4, 2], random_move_index=3))
    np.testing.assert_allclose(targets[:, 0], [-0.3, 0.3, -0.3, 0.3, 1])


def test_symmetries_transform_the_board_the_mask_and_the_policy_together():
    cells = np.tile(np.arange(9), (64, 1))
    examples = Examples(
        board=cells.reshape(64, 3, 3, 1),
        legal=cells > 1,
        probabilities=cells / 36,
        value=np.ones(64),
    )
    agent = AGENT.replace(symmetries=GAME.get_symmetries())
    transformed = agent.apply_random_symmetries(KEY, examples)
    transformed_cells = transformed.board.reshape(64, 9)
    assert len(np.unique(transformed_cells, axis=0)) == 8
    np.testing.assert_allclose(transformed.probabilities * 36, transformed_cells, rtol=1e-6)
    assert_trees_equal(transformed.legal, transformed_cells > 1)


@pytest.mark.parametrize(("threshold", "accepted"), [(0.7, True), (0.71, False), (0.0, True)])
def test_the_gate_accepts_a_candidate_whose_score_reaches_the_threshold(threshold, accepted):
    state = STATE._replace(candidate=STATE.policy._replace(params=jnp.ones(9)), elo=100.0)
    results = np.repeat([1, 0, -1], [6, 2, 2])
    rating_results = np.repeat([1, 0, -1], [3, 2, 5])
    agent = AGENT.replace(gate_threshold=threshold)
    state, metrics = agent.apply_gate(state, results, rating_results)
    assert [metrics[name] for name in ("wins", "draws", "losses")] == [6, 2, 2]
    assert metrics["elo"] == pytest.approx(100 + 400 * np.log10(4.5 / 6.5))
    assert metrics["accepted"] == accepted
    assert state.policy.params.all() == accepted
    assert state.elo == (metrics["elo"] if accepted else 100)


def test_the_training_window_holds_the_latest_rollouts():
    buffer = Rollout(2, window=3)
    buffer_state = buffer.init(GameEnv(GAME).spec)
    position = play_moves(GAME, [])
    add_experience = jax.jit(buffer.add)
    for reward in range(1, 9):
        experience = Experience(
            frame=position.observation,
            reward=np.float32([[reward]]),
            discount=position.discount,
            first=position.first,
            action=np.int32([[0]]),
        )
        buffer_state = add_experience(buffer_state, np.arange(1), experience)
    batch, _ = buffer.sample(buffer_state, KEY, 1.0)
    assert batch.reward[:-1, 0].tolist() == [3, 4, 5, 6, 7, 8]
