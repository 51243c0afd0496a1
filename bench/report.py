"""Prints figures beside their targets, and counts the misses."""


class Report:
    def __init__(self) -> None:
        self.failures = 0

    def __call__(
        self, name: str, value: float, target: str, limit: float, detail: str = ""
    ) -> None:
        met = value <= limit if target == "at most" else value >= limit
        self.failures += not met
        verdict = "" if met else "MISSED"
        print(f"{name:<44}{value:8.3f}  {target} {limit:<6.4g}{verdict:<7}{detail}", flush=True)

    def require_equal_bits(self, equal: bool, where: str) -> None:
        if not equal:
            self.failures += 1
            print(f"DIFFERENT BITS {where}", flush=True)

    def close(self) -> int:
        """The exit status."""
        print(f"{self.failures} targets missed or outputs different")
        return 1 if self.failures else 0
