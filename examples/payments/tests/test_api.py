import unittest

from payments import api


class ApiTest(unittest.TestCase):
    def test_dollars_become_exact_cents(self):
        payment_id = api.post_charge({"amount": "19.99"})["id"]
        self.assertEqual(api.service.payments[payment_id].cents, 1999)

    def test_a_refund_keeps_its_response(self):
        self.assertEqual(api.post_refund(api.post_charge({"amount": "1"})), {"status": "refunded"})
