import unittest

from payments import events


class EventsTest(unittest.TestCase):
    def test_events_are_values(self):
        self.assertEqual(events.Charged(payment_id="a"), events.Charged(payment_id="a"))
        self.assertNotEqual(events.Charged(payment_id="a"), events.Refunded(payment_id="a"))

    def test_the_callbacks_are_gone(self):
        self.assertFalse(hasattr(events, "callbacks"))
