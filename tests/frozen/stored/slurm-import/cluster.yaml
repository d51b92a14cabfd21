nodes:
  - {names: 'curie[7,3]', devices: {a100: 2}, cpus: 8, memory: 900}
# Slurm gave the leaves. The spines, links and rates are guesses.
# To replay jobs that have traffic, correct them and remove the marks below.
# fabric:
#   spines: 2
#   link_gbps: 100.0
#   leaves:
#     attic: curie7
#     cellar: curie3
