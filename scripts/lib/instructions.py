"""Counts the instructions in the loops of attention's bf16 kernels, from cuobjdump's listing on
standard input. Exits with 1 if a loop is over its target, or if a kernel touches local memory.
"""

import re
import sys
from collections.abc import Iterator

TILE_PRODUCTS = {
    "forward": 64,
    "queries": 96,
    "keys": 128,
}  # in a warp's 16 by 64 scores, at width 64
MOST = {"forward": 550, "backward": 1500}
Listing = list[tuple[int, str]]


def kernels(text: str) -> Iterator[tuple[str, int, Listing]]:
    for section in text.split("Function : ")[1:]:
        if name := re.match(r"\S*flash_([a-z]+)_kernelILi(\d+)E", section):
            lines = re.findall(r"^\s*/\*([0-9a-f]+)\*/\s+(.*?);", section, re.MULTILINE)
            yield name[1], int(name[2]), [(int(address, 16), words) for address, words in lines]


def clear_loop(listing: Listing) -> list[str]:
    """The shortest that has products: that of the tiles which no mask or dropout touches."""
    loops = [
        [words for address, words in listing if int(jump[1], 16) <= address <= end]
        for end, last in listing
        if (jump := re.search(r"\bBRA\b.*0x([0-9a-f]+)", last))
    ]
    return min((loop for loop in loops if products_in(loop)), key=len)


def products_in(loop: list[str]) -> int:
    return sum("HMMA" in words for words in loop)


def main() -> int:
    counts, spills = {}, False
    print("| kernel | width | instructions in its loop | on tensor cores |\n|---|---|---|---|")
    for name, width, listing in sorted(kernels(sys.stdin.read())):
        loop = clear_loop(listing)
        print(f"| {name} | {width} | {len(loop)} | {products_in(loop)} |")
        spills |= any(re.search(r"\b(LDL|STL)\b", words) for _, words in listing)
        if width == 64:
            counts[name] = len(loop) * TILE_PRODUCTS[name] // products_in(loop)
    totals = {"forward": counts["forward"], "backward": counts["queries"] + counts["keys"]}
    print()
    for name, total in totals.items():
        print(f"A {name} tile takes {total} instructions, where the target is {MOST[name]}.")
    print("A kernel spills." if spills else "No kernel spills.")
    return spills or any(total > MOST[name] for name, total in totals.items())


if __name__ == "__main__":
    sys.exit(main())
