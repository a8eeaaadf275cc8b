import sys

from forewarn_agent.commands.cli import main

sys.exit(main())
