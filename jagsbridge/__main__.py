import sys

from jagsbridge.cli import main

sys.exit(main())
