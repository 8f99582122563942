"""The names of the rules that a run can break."""

SETTLES = "every ref settles, once"
KILLS = "a killed actor is gone by its deadline"
RESOURCES = "no resource is lost or returned twice"
LEAKS = "nothing outlives its job or its owner"
IN_USE = "nothing in use is freed"
ORDER = "an actor runs a caller's calls in order"
NURSERY = "nothing outlives its nursery"
HEAD = "a new head takes over, and loses nothing"
ATTEMPTS = "no task runs more often than it may"
ITEMS = "a generator's items arrive in order, each once"
PAUSES = "back-pressure pauses a generator, but only for a reader"
STORE = "a store gives back what was written, and spills when it is full"
NAMES = "a name leads to one actor, which is not on its way out"
GROUPS = "a concurrency group runs as many calls as its limit, and no more"

SLACK_SECONDS = 0.1  # for an order to travel, when nothing is wrong with the network
