"""What each `--agent` is made of."""

import ptq

# The agent's class, then its transient's, then that of the transient's tables.
CLASSES = {
    "ptq-memory": [ptq.PTQ, ptq.HashedMemory, ptq.SlotTables],
    "ptq-iht": [ptq.PTQ, ptq.HashedMemory, ptq.IndexHashTable],
    "tm-only": [ptq.PTQ, ptq.HashedMemory, ptq.SlotTables],
    "ptq-neurips": [ptq.PTQ, ptq.NetworkTransient],
    "pqn": [ptq.PQN],
    "dqn": [ptq.DQN],
    "pt-dqn": [ptq.PTDQN, ptq.DQN],
    "nec": [ptq.NEC],
    "ppo": [ptq.PPO],
    "stream-q": [ptq.StreamQ],
}


def assert_classes(name, agent):
    """An agent that is newer than the list passes, so that adding one needs no edit here."""
    if name not in CLASSES:
        return
    found = [type(agent)]
    if isinstance(agent, (ptq.PTQ, ptq.PTDQN)):
        found.append(type(agent.transient))
        if isinstance(agent.transient, ptq.HashedMemory):
            found.append(type(agent.transient.tables))
        assert isinstance(agent.permanent, ptq.ZeroPermanent) == (name == "tm-only")
    assert found == CLASSES[name]
