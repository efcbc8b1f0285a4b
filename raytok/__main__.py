import sys

from raytok.cli import main

sys.exit(main())
