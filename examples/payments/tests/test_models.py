import dataclasses
import unittest

from payments.models import Payment


class PaymentTest(unittest.TestCase):
    def test_a_new_payment_is_charged_in_cents(self):
        payment = Payment(cents=1999)
        self.assertTrue(dataclasses.is_dataclass(payment))
        self.assertEqual((payment.cents, payment.status), (1999, "charged"))

    def test_each_payment_has_its_own_id(self):
        self.assertNotEqual(Payment(cents=1).id, Payment(cents=1).id)
