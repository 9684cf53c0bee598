"""An episode as a GIF, with the agent's action values beside it."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ptq.analysis.plots import line_style, literal, panels
from ptq.analysis.views import view
from ptq.envs import AbstractEnvironment

_TITLES = {
    "permanent": "Permanent, $Q_P$",
    "transient": "Transient, $Q_T$",
    "total": "$Q$",
    "policy": "Policy",
    "action": "The actor's action",
}
_MILLISECONDS_PER_STEP = 150
_CAPTION_WIDTH = 56  # Characters.


class _Scene(NamedTuple):
    """A figure, and those of its artists that change from frame to frame."""

    figure: Any
    image: Any
    title: Any
    caption: Any
    bars: dict[str, Any]  # For each kind of value, a bar for each action.


def write_gif(env: AbstractEnvironment, episode: dict[str, Any], path: Path) -> None:
    """Animate an episode's `obs`, `action`, `reward` and `values`, a frame for each step."""
    frames = list(_frames(env, episode))
    frames[0].save(
        path,
        "GIF",
        save_all=True,
        append_images=frames[1:],
        duration=_MILLISECONDS_PER_STEP,
        loop=0,
    )


def _frames(env: AbstractEnvironment, episode: dict[str, Any]) -> Iterator[Any]:
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # Slow to import.
    from PIL import Image

    scene = _scene(env, episode)
    # Only these are drawn again for each frame, over a stored background.
    moving = [scene.image, scene.title, scene.caption]
    for bars in scene.bars.values():
        moving.extend(bars)
    canvas = FigureCanvasAgg(scene.figure)
    canvas.draw()
    scene.figure.set_layout_engine("none")  # Or hiding the artists would move the panels.
    for artist in moving:
        artist.set_visible(False)
    canvas.draw()
    background = canvas.copy_from_bbox(scene.figure.bbox)

    earned_before = np.cumsum(episode["reward"]) - episode["reward"]
    for step, (obs, taken) in enumerate(zip(episode["obs"], episode["action"], strict=True)):
        picture, caption = view(env, obs)
        scene.image.set_data(picture)
        earned = round(earned_before[step], 1) + 0  # Adding 0 turns −0.0 into 0.0.
        scene.title.set_text(f"Step {step + 1}, return {earned:.1f}")
        lines = [textwrap.fill(line, _CAPTION_WIDTH) for line in caption.splitlines()]
        scene.caption.set_text("\n".join(lines))
        for name, bars in scene.bars.items():
            for action, bar in enumerate(bars):
                is_taken = not env.continuous and action == taken
                colour = line_style(1 if is_taken else 0)["color"]
                bar.set(width=episode["values"][name][step, action], facecolor=colour)

        canvas.restore_region(background)
        for artist in moving:
            artist.set_visible(True)
            scene.figure.draw_artist(artist)
        frame = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        yield frame.quantize(method=Image.Quantize.FASTOCTREE)


def _scene(env: AbstractEnvironment, episode: dict[str, Any]) -> _Scene:
    """The game on the left, and a bar chart for each kind of value, scaled for the episode."""
    num_charts = len(episode["values"])
    actions = np.arange(env.num_actions)
    width = 5.5 + 1.9 * num_charts
    height = max(4.2, 0.14 * len(actions) + 0.8)
    figure, grid = panels(
        columns=1 + num_charts, size=(width, height), width_ratios=[2.4] + [1] * num_charts
    )
    figure.set_dpi(90)

    game = grid[0, 0]
    picture, _ = view(env, episode["obs"][0])
    image = game.imshow(picture, interpolation="nearest")
    game.set_axis_off()
    # These texts keep room in the layout for those of the frames.
    title = game.text(0, 1.02, "Step", transform=game.transAxes, va="bottom", fontsize=12)
    caption = game.text(0, -0.02, "\n\n", transform=game.transAxes, va="top", fontsize=9)

    charts = grid[0, 1:]
    action_names = [literal(name.replace("_", " ")) for name in env.action_names]
    bars = {}
    for axes, (name, values) in zip(charts, episode["values"].items(), strict=True):
        bars[name] = axes.barh(actions, values[0])
        low = min(values.min(), 0)
        high = max(values.max(), 0)
        margin = 0.05 * (high - low) or 1
        axes.set(title=_TITLES[name], xlim=(low - margin, high + margin))
        axes.set_ylim(len(actions) - 0.5, -0.5)  # The first action is at the top.
        if axes is charts[0]:
            axes.set_yticks(actions, action_names, fontsize=8)
        else:
            axes.set_yticks([], [], fontsize=8)
        axes.axvline(0, color="0.5", linewidth=0.8)
    charts[0].set_xlabel("" if env.continuous else "Orange: the action taken", fontsize=9)
    return _Scene(figure=figure, image=image, title=title, caption=caption, bars=bars)
