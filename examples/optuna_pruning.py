"""Tune PPO's learning rate with Optuna, and stop the trials that evaluate poorly.

pip install optuna
python examples/optuna_pruning.py
"""

import optuna

import jaxrl


class PruningCallback(jaxrl.Callback):
    """Reports each evaluation to a trial, and stops the run if the study's pruner says so."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial
        self.is_pruned = False

    def on_evaluation(self, run: jaxrl.Run, evaluation: jaxrl.Evaluation) -> None:
        self.trial.report(evaluation.mean_return, evaluation.step // run.config.eval_every)
        if run.should_continue and self.trial.should_prune():
            self.is_pruned = True
            run.request_stop()


def train_trial(trial: optuna.Trial, steps: int = 40_000) -> float:
    """Return the last evaluation of one run."""
    callback = PruningCallback(trial)
    summary = jaxrl.train(
        "ppo",
        "CartPole-v1",
        learning_rate=trial.suggest_float("learning_rate", 1e-6, 1e-2, log=True),
        steps=steps,
        eval_every=steps // 4,
        callbacks=[callback],
        quiet=True,
    )
    if callback.is_pruned:
        raise optuna.TrialPruned
    assert summary["last_evaluation"] is not None
    return summary["last_evaluation"]["mean_return"]


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(3))
    study.optimize(train_trial, n_trials=12)
    print(study.best_params)
