"""What bench/compare derives from figures, and how it stores and publishes them."""

import shutil
import subprocess
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

from comparison import figures, pages, table
from comparison.environment import PROJECT
from comparison.figures import Machine, Point, Record, Series
from comparison.plan import Case, LaunchKind
from comparison.readers import read_nccl_tests

MIB = 1 << 20
MACHINE = Machine("Some CPU", 16, "Some GPU", 1, "2030-01-02", "abc", [])


def series(variant: str, peer: str, *points: Point) -> Series:
    return Series(2, variant, peer, "", list(points), 3 * MIB)


def record(*members: Series) -> Record:
    return Record(MACHINE, list(members))


class Tables(unittest.TestCase):
    def check(self, name: str, row: Record, *cells: str) -> None:
        text = table.section({name: row}, name.startswith("gpu"))
        for wanted in cells:
            self.assertIn(wanted, text)

    def test_each_size_takes_its_fastest_peer_with_the_time_of_that_launch(self) -> None:
        first = series("F32", "A", Point(8, 1, 8), Point(32, 5, 7))
        second = series("F32", "B", Point(8, 9, 9), Point(32, 4, 2))
        self.check(
            "host-plain",
            record(first, second),
            "| mean **2.00×**; lowest **0.50×** (2 ranks, F32, 32 B) |",
            "| 2 ranks | 1 / 8 |",
            "on 2030-01-02. Against A and B.",
        )

    def test_each_call_takes_its_lowest_ratio_even_from_a_slower_launch(self) -> None:
        quick = series("gather", "A", Point(64, 1, 8), Point(MIB, 4, 2))
        slow = series("gather", "B", Point(64, 5, 10), Point(MIB, 4, 4))
        self.check(
            "host-calls",
            record(quick, slow, replace(quick, ranks=8, points=[Point(64, 1, 8)])),
            "mean **2.00×**; lowest **0.50×** (2 ranks, gather, 1 MiB)",
            "| Gather | 2.00, 8.00 | -, - | -, - | 0.50, - | -, - |",
        )

    def test_the_drop_in_joins_separate_launches(self) -> None:
        sides = [series("F32", "N", Point(8, peer=time)) for time in (9, 6)]
        self.check(
            "gpu-drop-in",
            record(*sides, series("F32", "", Point(8, 4))),
            "**1.50×**",
            "which the ranks shared",
        )

    def test_the_limit_is_no_peer(self) -> None:
        limit = series("limit", "copy", Point(8, 9, 1), Point(256 * MIB, 120, 100))
        self.check(
            "gpu-owned",
            record(limit, series("F32", "N", Point(8, 1, 3))),
            "mean **3.00×**",
            "at 256 MiB over the copy limit **1.20×** (2 ranks)",
        )

    def test_products_halves_and_growth(self) -> None:
        both = Point(8, 2, 3, tutti_products=5, peer_products=4)
        self.check(
            "gpu-products",
            record(series("", "N", both)),
            "lowest for buckets **1.50×**",
            "lowest for products **0.80×**",
        )
        turns = (("F32", 4), ("F16", 40), ("F16", 6), ("F16", 5))
        halves = [series(name, "", Point(8, time)) for name, time in turns]
        self.check("host-halves", record(*halves), "highest **1.50×** (2 ranks, F16, 8 B)")
        growth = series("", "", Point(8, 1, bytes_in_use=MIB), Point(80, 12, bytes_in_use=3 * MIB))
        self.check("host-growth", record(growth), "**1.20×**", "**2.00 MiB** (a rank holds 3.0")

    def test_a_result_with_gaps_says_so(self) -> None:
        row = record(series("F32", "A", Point(8, 1, 8)))
        for gappy in (
            replace(row, skipped=["x"]),
            replace(row, failed=["x"]),
            replace(row, pending=1),
        ):
            self.check("host-plain", gappy, "; some cases are missing |")
        self.check("gpu-plain", replace(record(), skipped=["why"]), "not measured", "Skipped: why")

    def test_wrong_values_of_nccl_tests_give_no_time(self) -> None:
        output = (
            "#  Rank  0 Group\n#  Rank  1 Group\n"
            "  1024  256  float  sum  -1  13.5  0.1  0.1  0  13.9  0.1  0.1  0\n"
            "  4096  1024  float  sum  -1  14.5  0.1  0.1  7  13.9  0.1  0.1  0\n"
            "# Out of bounds values : 7 FAILED\n"
        )
        case = Case(record(), "", LaunchKind.NCCL_TESTS, 2, "", ())
        reading = read_nccl_tests(output, case)
        self.assertEqual(reading.points, [Point(1024, 13.5)])
        self.assertEqual(reading.faults, ["wrong values from Tutti at 4 KiB"])
        self.assertEqual(read_nccl_tests(output, replace(case, ranks=4)).points, [])


class Manual(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        (self.root / pages.STORE).parent.mkdir(parents=True)
        for name in ("README.md", "docs/performance.md", pages.STORE):
            shutil.copy(PROJECT / name, self.root / name)

    def compare(self, *words: str | Path) -> int:
        command = [PROJECT / "bench/compare", "--manual", self.root, "--no-plots", *words]
        return subprocess.run(command, check=False).returncode

    def test_it_matches_the_committed_figures(self) -> None:
        self.assertEqual(self.compare("--check"), 0)

    def test_publishing_merges_rows_and_loses_none(self) -> None:
        store, fresh = self.root / pages.STORE, self.root / "fresh.json"
        good = record(series("F32", "A", Point(8, 1, 8)))
        figures.save({"host-plain": good, "gpu-plain": good, "a-later-row": good}, store)
        self.assertEqual(self.compare("--check"), 1)
        elsewhere = replace(good, machine=replace(MACHINE, cpu="Other CPU"))
        for worse in record(), replace(elsewhere, trial=True), replace(elsewhere, failed=["x"]):
            figures.save({"host-plain": worse, "host-owned": elsewhere}, fresh)
            self.assertEqual(self.compare("--publish", fresh), 0)
        kept = {"host-plain": good, "gpu-plain": good, "a-later-row": good, "host-owned": elsewhere}
        self.assertEqual(figures.load(store), kept)
        self.assertEqual(self.compare("--check"), 0)
        page = (self.root / "docs/performance.md").read_text()
        self.assertIn("`host-owned`: measured on 16 cores of Other CPU", page)
        self.assertIn("sharing one Some GPU under MPS", (self.root / "README.md").read_text())

    def test_a_full_disk_changes_nothing(self) -> None:
        store = self.root / pages.STORE
        store.with_name("figures.json.new").symlink_to("/dev/full")
        self.assertEqual(self.compare("--publish"), 2)
        self.assertEqual(list(store.parent.iterdir()), [store])
        self.assertEqual(store.read_bytes(), (PROJECT / pages.STORE).read_bytes())

    def test_a_bad_file_changes_nothing(self) -> None:
        for text in ("", "[]", '{"format": 2, "rows": {}}'):
            (self.root / "bad").write_text(text)
            self.assertEqual(self.compare("--publish", self.root / "bad"), 2)
        self.assertEqual(figures.load(self.root / pages.STORE), figures.load(PROJECT / pages.STORE))


if __name__ == "__main__":
    unittest.main()
