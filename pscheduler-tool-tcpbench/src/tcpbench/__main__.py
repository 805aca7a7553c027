"""`python -m tcpbench`."""

import sys

from tcpbench.cli.main import main

sys.exit(main())
