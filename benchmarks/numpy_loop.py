"""Algorithms 1 and 2 as a plain NumPy loop: the oracle for tests and the baseline for speed."""

import numpy as np

import ptq


class NumpyLearner:
    """Linear PT learning with a list of visits. With no permanent features it is plain TD.

    Q(s, ·) = θ φ(s) + w z(s), where φ are the permanent features and z the transient ones.
    `shape` holds the number of actions, and the sizes of φ and z.
    """

    def __init__(
        self,
        shape: tuple[int, int, int],
        gamma: float,
        decay: float,
        transient_lr: float,
        permanent_lr: float = 0.0,
    ) -> None:
        num_actions, permanent_size, transient_size = shape
        self.theta = np.zeros((num_actions, permanent_size))
        self.w = np.zeros((num_actions, transient_size))
        self.gamma = gamma
        self.decay = decay
        self.transient_lr = transient_lr
        self.permanent_lr = permanent_lr
        self.visits: list[tuple[np.ndarray, np.ndarray, int]] = []

    def values(self, phi: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self.theta @ phi + self.w @ z

    def learn(
        self,
        features: tuple[np.ndarray, np.ndarray],
        action: int,
        reward: float,
        next_features: tuple[np.ndarray, np.ndarray] | None,
    ) -> None:
        """One transition. `next_features` is `None` after a terminal one."""
        phi, z = features
        future = 0
        if next_features is not None:
            next_phi, next_z = next_features
            future = self.values(next_phi, next_z).max()
        delta = reward + self.gamma * future - self.values(phi, z)[action]
        self.w[action] += self.transient_lr * delta * z
        if self.theta.size > 0:
            self.visits.append((phi, z, action))

    def end_task(self) -> None:
        """Move θ towards the values of the task's visits, one visit at a time, and decay w."""
        targets = [self.values(phi, z)[action] for phi, z, action in self.visits]
        for (phi, _, action), target in zip(self.visits, targets, strict=True):
            self.theta[action] += self.permanent_lr * (target - self.theta[action] @ phi) * phi
        self.w *= self.decay
        self.visits.clear()


def epsilon_greedy(q: np.ndarray, epsilon: float, rng: np.random.Generator) -> int:
    """Ties are broken at random."""
    best = np.flatnonzero(q == q.max())  # Empty once the values have diverged to NaN.
    greedy = len(best) > 0 and rng.random() >= epsilon
    options = best if greedy else range(len(q))
    # Several times quicker than `rng.choice`, which would flatter the comparison.
    return options[int(rng.random() * len(options))]


def play(
    learner: NumpyLearner,
    env: ptq.envs.FiniteTasks,
    tables: tuple[np.ndarray, ...],
    epsilon: float,
    episodes: int,
    seed: int,
) -> int:
    """One whole run, with features looked up in `[tasks, states]` tables. Returns its steps."""
    rng = np.random.default_rng(seed)
    phi, z = tables
    cumulative = np.cumsum(np.asarray(env.transitions, float), axis=-1)
    cumulative /= cumulative[..., -1:]
    rewards = np.asarray(env.rewards)
    terminal = np.asarray(env.terminal)
    start = np.asarray(env.start)
    has_choice = len(learner.w) > 1  # Prediction has a single action.

    steps = 0
    for episode in range(episodes):
        task = episode // env.episodes_per_task % len(start)
        state = start[task].argmax()
        while not terminal[state]:
            here = phi[task, state], z[task, state]
            action = 0
            if has_choice:
                action = epsilon_greedy(learner.values(here[0], here[1]), epsilon, rng)
            reached = cumulative[task, state, action].searchsorted(rng.random(), "right")
            there = None if terminal[reached] else (phi[task, reached], z[task, reached])
            learner.learn(here, action, rewards[task, state, action, reached], there)
            state = reached
            steps += 1
        if (episode + 1) % env.episodes_per_task == 0:
            learner.end_task()
    return steps
