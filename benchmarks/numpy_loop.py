"""Algorithms 1 and 2 as a plain NumPy loop: the oracle for tests and the baseline for speed."""

import numpy as np

import ptq


class NumpyLearner:
    """Linear PT learning with a list of visits. With no permanent features it is plain TD."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        gamma: float,
        decay: float,
        transient_lr: float,
        permanent_lr: float = 0.0,
    ) -> None:
        actions, permanent, transient = shape
        self.theta, self.w = np.zeros((actions, permanent)), np.zeros((actions, transient))
        self.gamma, self.decay = gamma, decay
        self.transient_lr, self.permanent_lr = transient_lr, permanent_lr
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
        future = 0 if next_features is None else self.values(*next_features).max()
        delta = reward + self.gamma * future - self.values(*features)[action]
        self.w[action] += self.transient_lr * delta * features[1]
        if self.theta.size:
            self.visits.append((*features, action))

    def end_task(self) -> None:
        targets = [self.values(phi, z)[action] for phi, z, action in self.visits]
        for (phi, _, action), target in zip(self.visits, targets, strict=True):
            self.theta[action] += self.permanent_lr * (target - self.theta[action] @ phi) * phi
        self.w *= self.decay
        self.visits.clear()


def play(
    learner: NumpyLearner,
    env: ptq.envs.FiniteTasks,
    tables: tuple[np.ndarray, ...],
    epsilon: float,
    episodes: int,
    seed: int,
) -> int:
    """One whole run, with features looked up in `[tasks, states]` tables. Returns its steps."""
    rng, (phi, z), steps = np.random.default_rng(seed), tables, 0
    cumulative = np.cumsum(np.asarray(env.transitions, float), axis=-1)
    cumulative /= cumulative[..., -1:]
    rewards, terminal, start = map(np.asarray, (env.rewards, env.terminal, env.start))
    for episode in range(episodes):
        task = episode // env.episodes_per_task % len(start)
        state = start[task].argmax()
        while not terminal[state]:
            here, action = (phi[task, state], z[task, state]), 0
            if len(learner.w) > 1:
                q = learner.values(*here)
                best = np.flatnonzero(q == q.max())
                options = best if len(best) and rng.random() >= epsilon else range(len(q))
                action = options[int(rng.random() * len(options))]
            reached = cumulative[task, state, action].searchsorted(rng.random(), "right")
            there = None if terminal[reached] else (phi[task, reached], z[task, reached])
            learner.learn(here, action, rewards[task, state, action, reached], there)
            state, steps = reached, steps + 1
        if (episode + 1) % env.episodes_per_task == 0:
            learner.end_task()
    return steps
