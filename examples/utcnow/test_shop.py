import unittest
from datetime import datetime, timezone

from shop.log import stamp
from shop.session import has_expired


class AwareTimes(unittest.TestCase):
    def test_a_stamp_has_a_time_zone(self):
        self.assertEqual(stamp("paid")[0].tzinfo, timezone.utc)

    def test_a_past_deadline_has_expired(self):
        self.assertTrue(has_expired(datetime(2020, 1, 1, tzinfo=timezone.utc)))
