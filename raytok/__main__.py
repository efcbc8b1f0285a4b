import sys

from raytok.cli.main import main

sys.exit(main())
