"""`python -m ngp` is the `ngp` command."""

import sys

from ngp.cli import main

sys.exit(main())
