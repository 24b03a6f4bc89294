"""bench/compare reads sizes as the library and tutti-perf do."""

import unittest
from pathlib import Path

from comparison.sizes import size

CASES = Path(__file__).resolve().parent.parent / "perf/sizes.txt"


class Sizes(unittest.TestCase):
    def test_every_case(self) -> None:
        lines = [line for line in CASES.read_text().splitlines() if not line.startswith("#")]
        self.assertTrue(lines)
        for text, expected in (line.split("|") for line in lines):
            with self.subTest(text):
                if expected == "refused":
                    self.assertRaises(ValueError, size, text)
                else:
                    self.assertEqual(size(text), int(expected))


if __name__ == "__main__":
    unittest.main()
