"""Ten times the usual sizes. `scripts/soak --large` adds the upload, which needs 5 GB of memory."""

import pytest
from support import sizes
from support.marks import pool_only

pytestmark = [pool_only, pytest.mark.static_only]


def test_500000_files_are_paged_from_two_readings_of_their_directory(box):
    sizes.listing(box, 500_000)


def test_a_5_gb_download_takes_no_memory(box):
    sizes.download(box, 5_000_000_000)


def test_9000_connections_are_served_together(box):
    sizes.connections(box, 9000)
