"""The recipe of BBF."""

from jaxrl.algorithms.bbf.presets import PRESETS
from jaxrl.algorithms.dqn.recipe import DQNRecipe


class BBFRecipe(DQNRecipe):
    """BBF (Schwarzer et al. 2023): DQN with augmentation, SPR, resets, and annealed n and gamma."""

    presets = PRESETS["bbf"]
