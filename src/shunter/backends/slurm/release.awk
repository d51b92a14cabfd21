# For hand_back.sh: what is due for the jobs of `shunter submit`, from the same rows as for the rest.
#
# One such job may have several in Slurm: its runs, and a standby. The newest that has not ended
# counts, unless it is set aside, or the run that it was to follow has finished the job. It is
# released once the others are cancelled, and is then told the ids of the jobs that it awaits.

function due(at, action, fields) {
    if (me != 0 && owner[at] != me) return
    if (ENVIRON["only"] != "" && !index(" " ENVIRON["only"] " ", " " id[at] " ")) return
    print id[at], owner[at], held[at], action, 0, "-" fields, "-"
}

# Whether the run that a standby follows has yet to show that it was stopped.
function is_undecided(at) {
    return unless[at] in listed && listed[unless[at]] ~ /^(RUNNING|SUSPENDED|STOPPED|COMPLETING)$/
}

function await(condition, at) {
    if (condition != "afterany" && is_undecided(at)) unsettled = 1
    if (state[at] == "COMPLETED" && condition != "afternotok") return
    needs = needs "," condition ":" id[at]
}

NF != 10 { next }
{
    listed[$2] = $4
    # Older versions print the status of wait(2).
    was_stopped = $9 == ENVIRON["stopped"] ":0" || $9 == ENVIRON["stopped"] * 256
    has_finished[$2] = $4 ~ /^(COMPLETED|FAILED)$/ && !was_stopped
}
$10 ~ /^shunter-run [0-9a-f-]+ [0-9a-z]+( [0-9a-z:_-]+)*$/ {
    at = ++count
    id[at] = $2; owner[at] = $3; state[at] = $4; terms[at] = $10
    waits = $4 == "PENDING"
    held[at] = waits && $8 == 0
    live[at] = $4 ~ /^(PENDING|RUNNING|SUSPENDED|STOPPED|CONFIGURING)$/
    parked[at] = waits && $6 + 0 >= ENVIRON["parked_from"] + 0 && $6 + 0 < ENVIRON["parked_to"] + 0
    unless[at] = match($10, / unless:[0-9]+/) ? substr($10, RSTART + 8, RLENGTH - 8) : ""
    aside[at] = $10 ~ / aside( |$)/ || has_finished[unless[at]]
    split($10, words, " ")
    job[at] = $3 ":" words[2]
    pieces = split(words[2], piece, "-")
    array[at] = $3 ":" piece[1] "-" piece[pieces]
    if (!aside[at] && (live[at] || !live[counts[job[at]]])) counts[job[at]] = at
}

END {
    for (at = 1; at <= count; at++) {
        first = counts[job[at]]
        if (at == first) {
            members[job[at]] = at
            if (array[at] != job[at]) members[array[at]] = members[array[at]] " " at
            if (live[at] && !(parked[at] && terms[at] ~ / standby/)) line[array[at], ++lined[array[at]]] = at
        } else if (parked[at] || (live[at] && parked[first])) {
            due(at, "cancel")
            blocked[first] = 1
        } else if (state[at] == "COMPLETING") leaving[first] = at
    }
    for (at = 1; at <= count; at++) {
        if (at != counts[job[at]] || !parked[at]) continue
        needs = unsettled = ""
        if (is_undecided(at)) {
            due(at, "await")
            continue
        }
        if (at in leaving) await("afterany", leaving[at])
        said = split(terms[at], words, " ")
        for (word = 4; word <= said; word++) {
            split(words[word], term, ":")
            if (term[1] == "unless") continue
            if (term[1] == "throttle") {
                ahead = lined[array[at]] + 1 - term[2]
                if (ahead > 0) await("afterany", line[array[at], ahead])
            } else if (term[2] == "") {
                if (term[3] in listed) needs = needs "," term[1] ":" term[3]
                else if (term[1] != "afterany") unsettled = 1
            } else {
                found = split(members[term[2] ":" term[3]], others, " ")
                for (other = 1; other <= found; other++) await(term[1], others[other])
                if (!found && term[1] != "afterany") unsettled = 1
            }
        }
        # Slurm has forgotten how a job ended, so only the service can tell whether this may run.
        if (unsettled) continue
        if (terms[at] ~ / standby/) line[array[at], ++lined[array[at]]] = at
        if (!(at in blocked)) due(at, "start", "|ReqNodeList=|Dependency=" substr(needs, 2))
    }
}
