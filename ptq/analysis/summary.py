"""A run's summary as text."""

from collections.abc import Mapping
from typing import Any


def format_summary(summary: Mapping[str, Any]) -> str:
    """The results in a `summary.json`, with the episodes that they cover."""
    seeds = summary.get("seeds", {})
    each = f" for each of {len(seeds)} seeds" if seeds else ""
    speed = f"{summary['steps']:,} steps{each} at {summary['steps_per_second']:,.0f} steps/s"
    if summary.get("stopped"):
        speed += ", stopped by a callback"
    if not summary["episodic"]:
        lines = [speed, f"Reward per step: {_rewards(summary)}"]
        lines += [f"  Seed {seed}: {_rewards(own)}" for seed, own in seeds.items()]
        return "\n".join(lines)
    lines = [f"{speed}, {summary['episodes']:,} episodes"]
    over_seeds = ", as means over seeds" if seeds else ""
    lifetime = []  # Older runs have neither figure.
    if summary.get("lifetime_return") is not None:
        lifetime.append(f"  Lifetime return     {summary['lifetime_return']:6.2f}")
    if summary.get("crafter_score_all_episodes") is not None:
        lifetime.append(f"  Crafter score       {summary['crafter_score_all_episodes']:6.2f}%")
    if lifetime:
        lines += [f"Over all of them{over_seeds}:", *lifetime]
    if summary["mean_return"] is None:
        lines.append("No episode ended in the last tenth of the steps, so there is no score.")
        return "\n".join(lines)
    final_episodes = summary["final_episodes"]
    lines.append(
        f"Over the {final_episodes:,} that ended in the last tenth of the steps{over_seeds}:"
    )
    lines.append(format_scores(summary))
    if seeds:
        lines.append("Mean return of each seed:")
    for seed, own in seeds.items():
        figure = "none" if own["mean_return"] is None else f"{own['mean_return']:.2f}"
        lines.append(f"  {seed:<20}{figure:>6}")
    return "\n".join(lines)


def format_scores(summary: Mapping[str, Any]) -> str:
    """The mean return, and Craftax's own figures if they are there."""
    lines = [f"  Mean return         {summary['mean_return']:6.2f}"]
    if "achievement_rates" in summary:
        lines += [
            f"  Percent of maximum  {summary['percent_of_maximum']:6.2f}%",
            f"  Crafter score       {summary['crafter_score']:6.2f}%",
            "Achievement rates:",
        ]
        rates = sorted(summary["achievement_rates"].items(), key=lambda item: -item[1])
        longest_name = max(len(name) for name, _ in rates)
        width = max(20, longest_name + 1)
        lines += [f"  {name:<{width}}{rate:6.1f}%" for name, rate in rates]
    return "\n".join(lines)


def _rewards(summary: Mapping[str, Any]) -> str:
    lifetime = summary["lifetime_reward"]
    final = summary["final_reward"]
    return f"{lifetime:.3f} over all steps, {final:.3f} over the last tenth"
