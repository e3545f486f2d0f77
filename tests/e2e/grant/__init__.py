"""Grant mode. The tests sign and send with examples/grant_client.py."""

import sys

from support.machine import REPO

sys.path.append(str(REPO / "examples"))
