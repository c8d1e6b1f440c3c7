"""R2D2 (Kapturowski et al. 2019).

python experiments/r2d2.py --env gymnax:MemoryChain-bsuite
python experiments/r2d2.py --env Pong --actors 16 --num-envs 128
"""

import sys

from jaxrl.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "r2d2", *sys.argv[1:]]))
