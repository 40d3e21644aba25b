import sys

from tfpipe.cli import main

sys.exit(main())
