"""BBF (Schwarzer et al. 2023): DQN with augmentation, SPR, resets, and annealed n and gamma.

python experiments/bbf.py --env Pong
python experiments/bbf.py --env Breakout --preset paper
python experiments/bbf.py --env CartPole-v1 --spr-weight 0
"""

import sys

from jaxrl.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "bbf", *sys.argv[1:]]))
