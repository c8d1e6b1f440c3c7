import itertools
import shutil

from fake_runs import compare_runs, edit_config, write_run

from jaxrl.analysis.methods import describe_unlabeled_settings, name_methods
from jaxrl.analysis.runs import load_runs


def name_methods_in(directory):
    runs, _ = load_runs([directory], "training")
    runs, notes = name_methods(runs)
    return sorted({run.method for run in runs}), notes + describe_unlabeled_settings(runs)


def test_steps_setting_distinguishes_methods(tmp_path):
    write_run("default")
    write_run("lowered_later", seed=3, steps=5)
    assert name_methods_in(tmp_path) == (["rainbow steps=1000000", "rainbow steps=3000"], [])


def test_baseline_is_one_method_under_two_presets():
    for env, preset in (("CartPole-v1", "vector"), ("Acrobot-v1", "paper")):
        write_run(f"runs/{preset}", 1, env, preset=preset)
        write_run(f"runs/{preset}-fast", 2, env, preset=preset, learning_rate=0.5)
    (comparison,), notes = compare_runs("runs")
    assert comparison.methods == ["rainbow", "rainbow learning_rate=0.5"]
    assert len(comparison.aggregated_tasks) == 2
    assert notes == []


def test_agent_is_labeled_and_setting_that_differs_between_environments_is_noted(tmp_path):
    write_run("0", agent="idea:mine")
    write_run("1", env="Breakout")
    write_run("2", env="Freeway", gamma=0.5)
    methods, notes = name_methods_in(tmp_path)
    assert methods == ["rainbow", "rainbow agent=idea:mine"]
    assert notes == ["rainbow differs between environments in gamma."]


def test_order_of_keyword_arguments_does_not_split_method(tmp_path):
    write_run("0", agent="idea:mine", agent_kwargs={"a": 1, "b": 2})
    write_run("1", agent="idea:mine", agent_kwargs={"b": 2, "a": 1}, seed=1)
    write_run("2")
    methods, _ = name_methods_in(tmp_path)
    assert methods == ["rainbow", "rainbow agent=idea:mine agent_kwargs={'a': 1, 'b': 2}"]


def test_repeated_seed_counts_once():
    for name, seed in (("x", 0), ("y", 0), ("z", 1)):
        write_run(f"before/runs/{name}", seed=seed)
    shutil.copytree("before", "after")
    (comparison,), notes = compare_runs("before", "after")
    assert comparison.methods == ["after/runs: rainbow", "before/runs: rainbow"]
    assert len(comparison.runs) == 4
    assert notes == ["x is left out: y repeats it."] * 2


def test_runs_that_differ_only_in_runtime_setting_are_not_duplicates(tmp_path):
    for precision, seed in itertools.product(("float32", "bfloat16"), range(2)):
        write_run(f"{precision}-{seed}", precision=precision, seed=seed)
    methods, notes = name_methods_in(tmp_path)
    assert methods == ["rainbow precision=bfloat16", "rainbow precision=float32"]
    assert notes == []


def test_dataset_is_identified_by_checksum_and_labeled_by_path(tmp_path):
    datasets = [("d.npz", "aa"), ("./d.npz", "aa"), ("e.npz", "bb"), ("e.npz", "cc")]
    for seed, (path, checksum) in enumerate(datasets):
        write_run(str(seed), seed=seed)
        edit_config(str(seed), "offline_dqn", dataset=path, dataset_checksum=checksum)
    methods, _ = name_methods_in(tmp_path)
    assert methods == [f"offline_dqn dataset={name}" for name in ("d.npz", "e.npz@bb", "e.npz@cc")]
