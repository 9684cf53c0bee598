"""The names of the published benchmarks. The flags need them before JAX is imported."""

# The steps of a run under each one's protocol.
BENCHMARK_STEPS = {
    "continual-minatar": 3_500_000,
    "shifted-acrobot": 1_600_000,
    "shifted-cartpole": 1_600_000,
    "shifted-lunarlander": 1_600_000,
    "shifted-mountaincar": 1_600_000,
    "foragax-unending": 10_000_000,
}
