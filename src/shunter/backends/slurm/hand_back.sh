# Gives Slurm back the jobs that wait for Shunter, from what Slurm alone knows.
# It is a shell script because the watchdog runs it on any node, with or without Shunter.
#
# hand_back.py sets these first: opted_in, note, mistyped (patterns), parked_from, parked_to,
# own_second, opt_in_from, opt_in_to (times), mark (for comments), rounds (0 for a dry run),
# release (a program for awk), stopped (the exit status of a run that was stopped), and only (the
# ids of jobs of `shunter submit`, or empty for all jobs).
# It prints "due JOB HELD" for each job that it finds, and "failed JOB CAUSE".

export SLURM_TIME_FORMAT=%s LC_ALL=C opted_in note mistyped parked_from parked_to own_second
export opt_in_from opt_in_to mark stopped only
me=$(id -u)
set -f

# Prints "JOB OWNER HELD ACTION PARKED ORIGINAL COMMENT", with a bar between ORIGINAL's words.
plan() {
    # Owners choose comments, so any fixed separator could forge a row.
    cut="@$(od -An -N8 -tx1 /dev/urandom | tr -d ' \n')@"
    form=
    for field in JobID JobArrayID UserID State SubmitTime EligibleTime RestartCnt PriorityLong; do
        form="$form$field:0$cut,"
    done
    form="${form}exit_code:0$cut,"
    rows=$(squeue --all --states=all --array --sort=i --noheader "--Format=${form}Comment:0") ||
        return
    printf '%s\n' "$rows" | awk -F "$cut" -v me="$me" "$release"
    [ -z "$only" ] || return 0
    printf '%s\n' "$rows" | awk -F "$cut" -v me="$me" -v now="$(date +%s)" '
        function env(name) { return ENVIRON[name] }
        function flush() {
            if (line == "") return
            if (tasks > 1) id = array "_[" spans first "-" last "]"
            print id, line
            line = ""
        }
        NF != 10 || (me != 0 && $3 != me) { next }
        $1 == record {
            # The waiting tasks of an array share a record, which one update changes.
            split($2, parts, "_")
            if (parts[2] + 0 != last + 1) { spans = spans first "-" last ","; first = parts[2] + 0 }
            last = parts[2] + 0
            tasks++
            next
        }
        {
            flush()
            record = $1; id = $2; tasks = 1; spans = ""
            split(id, parts, "_"); array = parts[1]; first = last = parts[2] + 0
            state = $4; begin = $6 + 0; comment = $10
            waits = state ~ /^(PENDING|REQUEUED|REQUEUE_HOLD|SPECIAL_EXIT|RESV_DEL_HOLD|EXPEDITING)$/
            parked = waits && begin >= env("parked_from") + 0 && begin < env("parked_to") + 0
            own = comment; sub(/;.*/, "", own)
            tail = substr(comment, length(own) + 2)
            stage = attempt = original = action = ""
            if (own !~ env("opted_in")) {
                meant = tolower(comment) ~ env("mistyped") || begin % 60 == env("own_second") + 0
                if (parked && meant && comment !~ /^shunter-run /) action = "release"
            } else {
                if (tail ~ env("note")) {
                    sub(/ \(.*/, "", tail)
                    count = split(tail, words, " "); stage = words[1]
                    for (at = 2; at <= count; at++)
                        if (words[at] ~ /=/) original = original "|" words[at]
                        else attempt = words[at]
                } else if (tail != "") stage = "left"
                delay = begin - $5
                if (waits && begin > now && delay >= env("opt_in_from") + 0) {
                    if (delay <= env("opt_in_to") + 0) parked = 1
                }
                live = state ~ /^(RUNNING|SUSPENDED|STOPPED|CONFIGURING)$/
                signalled = stage == "signalled" && (attempt == "" || attempt + 0 == $7 + 0)
                unmarked = env("mark") != "" && stage != "left"
                if (signalled && (live || state ~ /^(COMPLETED|FAILED)$/)) action = "requeue"
                else if (stage == "signalled" && state == "COMPLETING") action = "await"
                else if (waits && (original != "" || unmarked)) action = "restore"
                else if (live && unmarked) action = "mark"
                else if (parked) action = "release"
                if (action == "restore" && stage == "left") action = "restore-left"
            }
            if (action != "")
                line = $3 " " ($8 == 0 && waits) " " action " " parked " -" original " " own
        }
        END { flush() }'
}

# With the rights of its owner, who can write the note that these fields come from.
update() {
    if [ "$owner" = "$me" ]; then
        try scontrol update "JobId=$job" "$@"
    else
        try scontrol "--uid=$owner" update "JobId=$job" "$@"
    fi
}

try() {
    said=$("$@" 2>&1 </dev/null) || { echo failed "$job" $said; return 1; }
}

round=0
while due=$(plan) || exit; [ -n "$due" ]; do
    printf '%s\n' "$due" | while read -r job owner held action parked original own; do
        [ "$action" = cancel ] || echo due "$job" "$held"
        [ "$round" -lt "$rounds" ] || { echo stuck "$job"; continue; }
        original=$(echo "${original#-}" | tr '|' ' ')
        case $action in
            requeue) try scontrol requeue "$job" ;;
            cancel) try scancel "$job" ;;
            start) update $original StartTime=now ;;
            mark) update "Comment=$own; left$original$mark" ;;
            restore*)
                # Marked first, so that a service that still runs lets go of it.
                [ -z "$mark" ] || update "Comment=$own; left$original$mark"
                [ "$action$mark" = restore ] || own="$own; left$mark"
                [ -z "$original" ] || { update $original && update "Comment=$own"; }
                ;;
        esac
        # Even if Slurm refuses the original request, as when it names a node that has gone.
        [ "$parked" = 0 ] || update StartTime=now
    done
    [ "$round" -lt "$rounds" ] || break
    round=$((round + 1))
    # A requeued job takes a while to leave its nodes, and only then can be restored. Nor can one
    # be changed while the controller stores it in the accounts.
    case $due in
        *" await "* | *" requeue "*) sleep $((round * round / 2)) ;;
        *) sleep $((round > 2)) ;;
    esac
done
