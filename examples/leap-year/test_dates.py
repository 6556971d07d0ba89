import unittest

from dates import days_in


class Years(unittest.TestCase):
    def test_days(self):
        self.assertEqual([days_in(year) for year in (1900, 2000, 2023, 2024)], [365, 366, 365, 366])
