"""A run's method in words, from the `parts` that it was built with.

Reading the parts, and not the flags, covers scripts and stored runs as well as recipes.
"""

import re
from collections.abc import Mapping

_PAPER = "Anand and Precup (2026)"
_LEARNERS = {
    "PQN": "PQN",
    "DQN": "DQN",
    "PTDQN": "PT-DQN",
    "NEC": "Neural episodic control",
    "PPO": "PPO",
    "StreamQ": "Stream Q(λ)",
    "TD3": "TD3",
    "ContinuousGEM": "GEM",
    "DiscreteGEM": "GEM",
    "TabularGEM": "Tabular GEM",
    "QLearning": "Tabular Q-learning",
}
# By the class of the transient's values.
_PTQ_AGENTS = {
    "SlotTables": "PTQ-Memory",
    "IndexHashTable": "PTQ-IHT",
    "NetworkTransient": "PTQ with a network as its transient",
    "LinearTransient": "PTQ with a linear transient",
    "ZeroTransient": "Q-learning without a transient",
}
_SEQUENCE_LEARNERS = {"QLambdaLearner": "Q(λ)", "ActorCriticLearner": "TD3(λ)"}
_CONTEXTS = {
    "InferredContext": "with an inferred context as its transient",
    "ObservedContext": "told its context",
    "None": "without a transient",
}
_ADDED_CLASSES = {
    "EgocentricView": "hand-made features",
    "Survey": "hand-made features",
    "History": "a summary of the episode",
    "Journal": "a summary of the episode",
    "LastStep": "the last action and reward as inputs",
    "Recentred": "a recentred grid",
    "Mosaic": "image patches as inputs",
    "Adapting": "adapters that infer the regime",
    "ReturnConsolidation": "λ-returns",
    "Rehearsal": "sequence replay",
    "Novelty": "reward shaping",
    "Rarity": "reward shaping",
    "Stockpile": "reward shaping",
    "GainWeight": "reward shaping",
    "CostWeight": "reward shaping",
    "TerminalCost": "reward shaping",
    "EligibilityTraces": "eligibility traces",
    "PermanentGRU": "a recurrent network",
    "PermanentRTU": "a recurrent network",
    "PermanentWindows": "learned pooling windows",
    "Duelling": "a duelling network",
    "Predictive": "an auxiliary loss",
    "Softmax": "softmax exploration",
    "Curious": "directed exploration",
    "Restless": "directed exploration",
    "EWC": "EWC",
    "L2Init": "L2 regularisation toward the first weights",
    "ContinualBackprop": "continual backprop",
    "Reset": "resets at task boundaries",
    "CompoNet": "CompoNet",
}
# Fields that switch a method on when they are set.
_ADDED_FIELDS = {
    "gap": "advantage learning",
    "averaging": "weight averaging",
}


def method_in_words(parts: Mapping[str, str]) -> str:
    """The learner's name, and what has been added to it."""
    if parts[_learner_path(parts)] == "ContextualAgent":
        return _contextual_in_words(parts)
    name = _learner_name(parts)
    added = additions(parts)
    if is_ablated(parts):
        name += " with its transient switched off"
        if parts.get(f"{_learner_path(parts)}.consolidation") != "ReturnConsolidation":
            name += " (so its permanent learns nothing from the rewards)"
    if added:
        return f"{name}, extended with {_listed(added)}"
    is_algorithm_6 = parts.get(f"{_learner_path(parts)}.consolidation") == "Consolidation"
    if is_algorithm_6 and name == "PTQ-Memory":
        return f"{name}, which is Algorithm 6 of {_PAPER}"
    return name


def is_extended_ptq(parts: Mapping[str, str]) -> bool:
    """Whether it has the parts of one of the paper's permanent-transient agents, and more."""
    transient = _transient_class(parts)
    is_papers = transient in ("SlotTables", "IndexHashTable", "NetworkTransient")
    return is_papers and bool(additions(parts))


def additions(parts: Mapping[str, str]) -> list[str]:
    """What the agent has beyond its learner as published."""
    learner = _learner_path(parts)
    classes = {text for path, text in parts.items() if path.split(".")[0] == "agent"}
    added = [words for name, words in _ADDED_CLASSES.items() if name in classes]
    for field, words in _ADDED_FIELDS.items():
        paths = (f"{learner}.{field}", f"{learner}.consolidation.{field}")
        if any(parts.get(path, "None") != "None" for path in paths):
            added.append(words)
    if parts.get(learner) == "PQN" and parts.get(f"{learner}.lambda_", "None") != "None":
        added.append("λ-returns")
    if parts.get(learner) == "PTQ" and not added:
        added += _users_own(parts, learner)
    return list(dict.fromkeys(added))


def is_ablated(parts: Mapping[str, str]) -> bool:
    """Whether it has a transient that cannot learn."""
    learner = _learner_path(parts)
    if parts.get(learner) not in ("PTQ", "PTDQN") or _transient_class(parts) == "ZeroTransient":
        return False
    if parts.get(f"{learner}.transient_lr") == "0.0":
        return True
    # A network has an optimiser of its own.
    pattern = re.escape(learner) + r"(\.transient)+\.optimizer\.lr\.(start|end)"
    rates = [text for path, text in parts.items() if re.fullmatch(pattern, path)]
    return set(rates) == {"0.0"}


def _contextual_in_words(parts: Mapping[str, str]) -> str:
    path = _learner_path(parts)
    learner = _SEQUENCE_LEARNERS.get(parts[f"{path}.learner"], parts[f"{path}.learner"])
    context = parts.get(f"{path}.context", "None")
    name = f"{learner} from replay, {_CONTEXTS.get(context, f'with the context {context}')}"
    added = additions(parts)
    return f"{name}. It also has {_listed(added)}" if added else name


def _users_own(parts: Mapping[str, str], learner: str) -> list[str]:
    """A wrapper or a rule that ptq has no words for."""
    own = []
    if learner != "agent":
        own.append(parts["agent"])
    rule = parts.get(f"{learner}.consolidation", "Consolidation")
    if rule not in ("Consolidation", "BoundaryConsolidation", "DecayOnly"):
        own.append(rule)
    return own


def _learner_path(parts: Mapping[str, str]) -> str:
    """A wrapper holds the agent within it as its field `agent`."""
    path = "agent"
    while f"{path}.agent" in parts:
        path += ".agent"
    return path


def _transient_class(parts: Mapping[str, str]) -> str | None:
    learner = _learner_path(parts)
    if parts.get(learner) != "PTQ":
        return None
    within = [text for path, text in parts.items() if path.startswith(f"{learner}.transient")]
    return next((text for text in within if text in _PTQ_AGENTS), within[0] if within else None)


def _learner_name(parts: Mapping[str, str]) -> str:
    learner = _learner_path(parts)
    transient = _transient_class(parts)
    if transient is None:
        return _LEARNERS.get(parts[learner], parts[learner])
    if parts.get(f"{learner}.permanent") == "ZeroPermanent":
        return "The transient alone"
    return _PTQ_AGENTS.get(transient, f"PTQ with the transient {transient}")


def _listed(items: list[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
