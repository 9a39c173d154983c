"""The size of an `lm`, and the arithmetic and memory that follow from it by formula."""

from dataclasses import asdict, dataclass

VOCABULARY = 256


@dataclass(frozen=True)
class Size:
    depth: int = 12
    width: int = 256
    heads: int = 4
    context: int = 256
    batch: int = 8

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in asdict(self).items())

    def options(self) -> list[str]:
        return [f"--{name}={value}" for name, value in asdict(self).items()]

    def parameter_count(self) -> int:
        embeddings = (VOCABULARY + self.context) * self.width
        block = 12 * self.width**2 + 13 * self.width
        head = 2 * self.width + (self.width + 1) * VOCABULARY
        return embeddings + self.depth * block + head

    def state_bytes(self) -> int:
        """The weights, their gradients and AdamW's two moments, in f32."""
        return 4 * 4 * self.parameter_count()

    def step_flops(self, replayed: bool) -> int:
        """Counts matrix products only, and only the half of attention that a causal mask leaves.

        Backward costs two forward passes, and recomputing or reversing the blocks one more.
        """
        block = 24 * self.width**2 + 2 * self.context * self.width
        head = 2 * self.width * VOCABULARY
        passes = 4 if replayed else 3
        return self.batch * self.context * (passes * self.depth * block + 3 * head)


FLOPS_FORMULA = (
    "batch * context * (passes * depth * (24 width^2 + 2 context * width) + 6 * 256 width), "
    "with 3 passes if stored and 4 if not"
)
