"""The default policy's constants. `benchmarks/rules.py` switches its rules off through them."""

# The cost of delay.
START_UP_S = 600.0
"""Added to a job's time left, so that splitting work into slivers gains little."""
BEARABLE_WAIT = 5.0
"""In the job's own lengths. So long a delay doubles its urgency."""
URGENCY_POWER = 3.0
SPEED_POWER = 4.0
"""On devices where a job runs half as fast, its claim is a sixteenth."""

# Fairness.
HALF_LIFE_S = 7 * 86400.0
OVER_SHARE = 3.0
"""How much weaker a claim to devices in use is once its owner is over its share."""
LEAD_S = 4 * 3600.0
LEAD_PART = 0.05
"""An owner keeps what it holds until its past use leads by so long of its share, or by this part.

Otherwise owners who are level would preempt each other in turn as often as they may.
"""
HOST_WORTH = 0.1
"""In devices, for each node of a job that has none."""

# The bound on waiting.
OVERDUE_S = 5 * 86400.0
"""Beyond the time that all waiting work would take. Without that, overload would mean FIFO."""
OWED_PART = 0.05
"""Of an overdue job's wait, for which its cost then counts `OWED_COST` times."""
OWED_COST = 1e6

# Preempting and reserving.
PREEMPTION_MARGIN = 3.0
BACKFILL_DOUBT = 4.0
"""An idle device is a sure loss and a reserved start is a guess, so the loss counts for more."""

# Choosing a kind.
ALIKE = 1.02
"""Kinds whose times differ by less are as good as each other."""
OPENING_DOUBT = 2.0
"""Nothing is reserved for a gang that waits for a faster kind, so other jobs get there first."""
CLEARLY_UNLIKE = 1.5
"""A job leaves a free kind to a later one that it suits so much better."""
GIVES_WAY_UP_TO = 2.0
"""The urgency beyond which it takes what is free."""
BEARABLE_TO_SPARE = 1.1, 1.5
"""The slowdown that a job accepts to leave a faster kind free: an idle one, and its last device."""
SPARED_PART = 0.75
"""And no more than this part of what jobs usually gain from it."""
TRIAL_S, TRIAL_PART = 60.0, 0.1
"""Trying a new kind may cost this, and this part of the time that the script has run for."""
TRIAL_LIMIT_MARGIN = 3.0
UNRATED_SLOWDOWN = 2.0
JOBS_MATCHED = 24
SAMPLE_S = 120.0
RUNS_TO_SKIP_SAMPLES = 5
"""For a script that is shorter than its samples' start-ups. Fewer runs may be smoke tests."""
UNFAMILIAR_SPREAD = 0.5
UNFAMILIAR_SPREAD_IF_MOVABLE = 0.3
"""Its samples count as work done, so they cost it little."""

# Rounds.
LEAST_GAIN = 0.05
"""A move must gain this much even if restarts are free, or drifting estimates would cause churn."""
USUAL_STAY_S = 600.0
"""For which a job can expect to keep the devices that it wins."""
LEAST_RESTARTS_A_RUN = 3
STAY_BY_AGE = 2.0
STAY_BY_AGE_IF_ELASTIC = 0.5
"""Or so many times as long as it has kept them. An elastic job is the first to give some back."""
STAY_BY_QUIET = 0.05
"""Or this part of the time since the last job came."""
GIVING_BACK = 1.4
"""The restarts in a stay that a device beyond a job's first is charged with."""
ROUND_PATIENCE = 0.5
"""Of a job's time left, for which a round that concerns it may wait for more news."""
ROUND_PATIENCE_IF_ELASTIC = 0.01
MOST_ROUND_PATIENCE_S = 600.0
LONGEST_ROUND_GAP_S = 6 * 3600.0
LEAST_EFFICIENCY = 0.75
"""A job that may keep its size to the end grows only while its devices stay this useful."""

# The network.
PLACEMENTS_RANKED = 10
BLIND_PLACEMENTS_RANKED = 200
"""CASSINI ranks ten, but of the whole cluster and every ten minutes. A job is placed only once."""
LATER_MEETINGS = 0.3
"""The share of its time for which a gang is taken to meet a later one, on a leaf with room."""
LEAST_SLOWDOWN = 0.03
"""For less, no job waits or moves."""
WAIT_DOUBT = 1.4
"""Nothing is reserved for a gang that waits for better links, so others may get there first."""
QUEUE_GROWTH = 2.0
"""Devices that are held for longer also delay the jobs that come before the queue has cleared."""
MOVE_MARGIN = 2.0
LEAST_MOVE_GAIN = 0.25
"""Of its loss on the network, or else a gang whose restarts are free would never settle."""

# The other objectives.
CRITICAL = 0.7
"""A job whose time is this share of the least possible makespan decides it."""
CRITICAL_WEIGHT = 4.0
CRITICAL_EFFICIENCY = 0.45
SHORTEST_CRITICAL_S = 2 * 3600.0
BEARABLE_SLOWDOWN = 1.2
"""An option so near a job's fastest is taken even if the job would then end last."""
BEARABLE_COST = 1.1
"""Over that of a job's cheapest option."""

# Bounds on the work of one pass.
REVIEW_GROWTH = 0.3
"""A claim is worked out again once the job's delay or age has grown by this much."""
SHORTEST_REVIEW_S = 300.0
SHORTEST_END_REVIEW_S = 3600.0
"""For a run that cannot be preempted, of which only the end matters."""
SEARCH_GAP_A_LINE_S = 10.0
"""Between passes in which every group looks for victims. A new claim looks at once."""
MOST_REVIEWED = 512
MOST_RESERVATIONS = 4
"""For each kind."""
MOST_TRIED = 128
"""Jobs that fail to start, like Slurm's bf_max_job_test."""
MOST_RUNS_WEIGHED = 1024
"""As victims of the same priority."""
VICTIMS_A_DEVICE = 32
ROUND_GAP_A_BIDDER_S = 0.5
WAITING_BIDDERS = 32, 128
"""At least and at most. In between, one for each device."""
RUNNING_BIDDERS = 192
