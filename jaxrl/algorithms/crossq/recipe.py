"""The recipe of CrossQ."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import optax

from jaxrl.agents.crossq import CrossQ
from jaxrl.algorithms.configure import reject_ineffective_settings
from jaxrl.algorithms.continuous.config import SACConfig
from jaxrl.algorithms.continuous.recipe import SACRecipe
from jaxrl.algorithms.crossq.config import CrossQConfig
from jaxrl.algorithms.crossq.presets import PRESETS
from jaxrl.networks.batch_renorm import RenormActor, RenormCritics, RenormMLP
from jaxrl.types import EnvSpec

type OptimizerFactory = Callable[..., optax.GradientTransformation]

_ADAM_VARIANTS = ("adam", "radam")


class CrossQRecipe(SACRecipe):
    """CrossQ (Bhatt et al. 2024)."""

    presets = PRESETS["crossq"]

    def resolve_config(self, config: SACConfig, overrides: Mapping[str, Any]) -> SACConfig:
        target_settings = ("target_tau", "target_period")
        reject_ineffective_settings(overrides, target_settings, "a target network, as sac has")
        config = super().resolve_config(config, overrides)
        if config.optimizer not in _ADAM_VARIANTS:
            reject_ineffective_settings(overrides, ("adam_beta1",), "--optimizer adam or radam")
        return config

    def build_agent(self, config: SACConfig, spec: EnvSpec) -> CrossQ:
        assert isinstance(config, CrossQConfig)
        kwargs = self.get_agent_kwargs(config, spec)
        sac_actor = kwargs.pop("actor")
        del kwargs["critics"]
        actor_mlp = RenormMLP(
            hidden_sizes=(config.hidden_size,) * 2,
            output_size=sac_actor.num_outputs,
            momentum=config.renorm_momentum,
            warmup_updates=config.renorm_warmup_updates,
            precision=sac_actor.precision,
        )
        critic_mlp = actor_mlp.clone(
            hidden_sizes=(config.critic_hidden_size or config.hidden_size,) * 2,
            output_size=1,
            layer_norm=config.layer_norm,
            dropout_rate=config.critic_dropout,
        )
        if config.optimizer in _ADAM_VARIANTS:
            kwargs["optimizer"] = _bind_beta1(kwargs["optimizer"], config.adam_beta1)
        actor = RenormActor(sac_actor.torso, actor_mlp)
        critics = RenormCritics(sac_actor.torso, critic_mlp, config.num_critics)
        return CrossQ(actor, critics, **kwargs)


@cache  # agents are equal, and share their compiled code, only if their functions are the same
def _bind_beta1(optimizer: OptimizerFactory, beta1: float) -> OptimizerFactory:
    return partial(optimizer, b1=beta1)
