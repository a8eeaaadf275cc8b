"""Every state that three VMs and two events can reach, under any queue. Start at `moves.py`.

The guard and the agent's lifecycle are the shipped code. To keep their states few, the clock stands
still, and a counter is kept only as "current" or "stale". Each distinct state of an agent, or of
the group's rows, is one object, which caches the state that each input leads to.
"""
