import unittest

from framework import EventBus
from payments.events import Charged, Refunded
from payments.service import PaymentService


class ServiceTest(unittest.TestCase):
    def test_a_charge_and_its_refund_go_through_the_bus(self):
        bus, seen = EventBus(), []
        bus.subscribe(Charged, seen.append)
        bus.subscribe(Refunded, seen.append)
        service = PaymentService(bus)
        payment = service.charge(250)
        service.refund(payment.id)
        self.assertEqual(seen, [Charged(payment.id), Refunded(payment.id)])
        self.assertEqual(service.payments[payment.id].status, "refunded")
