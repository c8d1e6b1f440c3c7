"""CrossQ (Bhatt et al. 2024).

python experiments/crossq.py --env HalfCheetah-v4
python experiments/crossq.py --env Humanoid-v4 --preset paper
"""

import sys

from jaxrl.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "crossq", *sys.argv[1:]]))
