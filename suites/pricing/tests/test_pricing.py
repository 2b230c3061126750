import unittest

from pricing import discounted, split


class Discounts(unittest.TestCase):
    def test_takes_a_share_off(self):
        self.assertEqual(discounted(2000, 25), 1500)

    def test_rounds_in_the_customers_favour(self):
        self.assertEqual(discounted(999, 10), 899)

    def test_refuses_more_than_everything(self):
        self.assertRaises(ValueError, discounted, 1000, 101)


class Instalments(unittest.TestCase):
    def test_are_equal_where_they_can_be(self):
        self.assertEqual(split(900, 3), [300, 300, 300])

    def test_lose_no_cent(self):
        self.assertEqual(split(1000, 3), [334, 333, 333])
