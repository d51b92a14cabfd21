# For the cluster a100=2x4,v100=2x4,t4=4x4. docs/server/teams.md explains each key.
teams:
  - name: research
    weight: 2
    guarantee: {a100: 6, v100: 4}
    limit: 24
    teams:
      - {name: vision, guarantee: {a100: 4}}
      - {name: language, guarantee: {a100: 2, v100: 4}}
  - name: speech
    guarantee: {t4: 8}
    limit: {a100: 2}

# For jobs that name no team.
users:
  user-1: vision
