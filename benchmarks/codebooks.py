"""The largest MHD4 codes that are found, beside Johnson's upper bound: `python benchmarks/codebooks.py`."""

from cellpost.kernels.merfish.calls import distance_blocks
from cellpost.kernels.merfish.design import design_code, most_words

SHAPES = [(bits, 4) for bits in (14, 16, 18, 20, 22, 25, 32, 48, 69)] + [(16, 6), (16, 8), (26, 6)]

if __name__ == "__main__":
    print("| Bits | Set | Words found | Upper bound |\n|---|---|---|---|")
    for bits, weight in SHAPES:
        bound = most_words(bits, weight, 4)
        words = design_code(bound, bits=bits, weight=weight, distance=4)
        assert min(block.min() for block in distance_blocks(words)) == 4
        print(f"| {bits} | {weight} | {len(words):,} | {bound:,} |", flush=True)
