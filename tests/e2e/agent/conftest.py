from support.client import OBSERVERS
from support.openapi import check_answer

# This runs at collection, so a run of the whole suite checks the answers of every folder.
OBSERVERS.append(check_answer)
