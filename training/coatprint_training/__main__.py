"""For `torchrun -m coatprint_training`."""

import sys

from coatprint_training.cli import main

if __name__ == "__main__":
    sys.exit(main())
