"""The arena's ratings, with simulated games between networks of known strength."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import numpy as np
import pytest
from agent_fixtures import KEY, FixedLogits

from jaxrl import AlphaZero, Game, GameEnv
from jaxrl.algorithms.alphazero import arena
from jaxrl.runner.devices import make_placement

GAME_COUNT = 64
# The standard deviation of one match's Elo difference between equal networks, by the delta method.
MATCH_DEVIATION = 400 / np.log(10) * 2 / np.sqrt(GAME_COUNT)


class LearnerState(NamedTuple):
    agent: object


@pytest.mark.parametrize(("gate_threshold", "matches_per_candidate"), [(0.5, 2), (0.0, 1)])
def test_rating_does_not_drift_if_no_candidate_is_stronger(
    gate_threshold, matches_per_candidate, monkeypatch
):
    seeds = []

    def simulate_match(agent, env, match):
        seeds.append(match.seed)
        return np.random.default_rng(match.seed).choice([-1, 1], 2 * match.opening_count)

    monkeypatch.setattr(arena, "play_match", simulate_match)
    env = GameEnv(Game("tic_tac_toe"))
    agent = AlphaZero(FixedLogits(), env.game, gate_threshold=gate_threshold)
    learner = SimpleNamespace(
        agent=agent,
        state=LearnerState(agent.init(KEY, env.spec)),
        placement=make_placement(jax.devices()[0]),
    )
    evaluate_candidate = arena.Arena(learner, env, GAME_COUNT, opening_moves=4).evaluate_candidate

    accepted_count = sum(evaluate_candidate((0, update))["accepted"] for update in range(400))

    # Rating the games of the gate would add about 17 for each candidate, or 6,900 in all.
    assert abs(learner.state.agent.elo) < 3 * MATCH_DEVIATION * np.sqrt(accepted_count)
    assert accepted_count > 150
    assert len(set(seeds)) == len(seeds) == 400 * matches_per_candidate
