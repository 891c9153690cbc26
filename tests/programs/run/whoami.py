"""Prints, as one line of JSON, who it runs as and with what."""

import json
import os
import sys

# Opening this anew, as `echo > /dev/stdout` does, needs the terminal to be ours.
with open("/dev/stdout" if os.isatty(1) else 1, "w") as out:
    facts = {
        "uids": os.getresuid(),
        "gids": os.getresgid(),
        "groups": sorted(os.getgroups()),
        "prefix": sys.prefix,
        "environment": dict(os.environ),
    }
    print("\nFACTS", json.dumps(facts), file=out)
