# Prints one line of JSON about this machine. It writes nothing and needs no privilege.
#
# Files in /proc vanish as they are read, which is fatal to some awks, so grep reads them. It also
# puts the file's name before each line, so that no process can forge the lines of another.
(
export LC_ALL=C
cd /proc && [ -r meminfo ] || { echo "this machine has no Linux /proc" >&2; exit 1; }
# A stuck process blocks the readers of its memory, and a stuck driver blocks nvidia-smi.
limit=
timeout -k 1 3 true 2>/dev/null && limit='timeout -k 1 3'
each() {
    file=$1
    shift
    printf '%s\n' [0-9]*/"$file" | $limit xargs grep -asH "$@"
}
{
    grep -sH '' meminfo loadavg uptime sys/kernel/random/boot_id sys/kernel/hostname
    grep -sHE '^(pswp|cpu[0-9]|UID_MIN[[:space:]])' vmstat stat /etc/login.defs
    echo "page:$(getconf PAGESIZE || echo 4096)"
    echo "ticks:$(getconf CLK_TCK || echo 100)"
    echo "addresses:$(hostname -I)"
    grep -sH '' net/fib_trie
    $limit nvidia-smi --query-gpu=memory.total,memory.used,utilization.gpu,name \
        --format=csv,noheader,nounits | sed 's/^/gpu:/'
    each stat ''
    each status '^Uid:'
    each cgroup -E 'job|torque'
    {
        each cmdline -z -m 32 ''
        each environ -zE '^(SLURM_JOB_ID|PBS_JOBID|LSB_JOBID|JOB_ID|QHERD_JOB_ID)=[0-9]'
    } | tr '\n\000' '?\n' | cut -b -300
} 2>/dev/null | awk -v self=$$ '
function text(s, most) {
    s = substr(s, 1, most)
    gsub(/[\001-\037\177]/, "?", s)
    gsub(/[\\"]/, "\\\\&", s)
    return "\"" s "\""
}
function figure(s, unit) { return s ~ /^ *[0-9.]+ *$/ ? sprintf("%.0f", s * unit) : "null" }
function digits(s) { return match(s, /[0-9]+/) ? substr(s, RSTART, RLENGTH > 20 ? 20 : RLENGTH) : "" }
function address(a) {
    if (a !~ /^127\./ && !(a in has_address) && address_count++ < 32)
        addresses = addresses (addresses ? "," : "") text(a, 45)
    has_address[a] = 1
}
# Sets job and evidence from the nearest process, up the line of parents, that names a job.
function trace(p,    steps) {
    job = evidence = ""
    for (; p in parent && steps++ < 256; p = parent[p]) {
        if (p == self) { evidence = "self"; return }
        if (evidence == "cgroup" || evidence == "ancestor") continue
        if (p in cgroup) { job = cgroup[p]; evidence = "cgroup" }
        else if (uid[p] < uid_min && args[p] ~ /^(slurmstepd: \[|sge_shepherd-)[0-9]/) {
            job = digits(args[p]); evidence = "ancestor"
        } else if (!evidence && p in claims) { job = claims[p]; evidence = "environment" }
    }
}
# Every array element is given a value before it is used: gawk 5.2 mishandles those with none.
BEGIN { uid_min = 1000 }
{
    colon = index($0, ":")
    file = substr($0, 1, colon - 1)
    $0 = substr($0, colon + 1)
}
file ~ /^[0-9]/ {
    split(file, path, "/")
    p = path[1]
    if (path[2] == "stat") {
        if (p in stat) stat[p] = stat[p] "?" $0
        else { stat[p] = $0; order[++count] = p; args[p] = "" }
    } else if (path[2] == "status") uid[p] = $2 + 0
    else if (path[2] == "cmdline") args[p] = p in words ? args[p] " " $0 : $0
    else if (path[2] == "environ") claims[p] = (p in claimed ? claims[p] "," : "") digits($0)
    else if (match($0, /slurm[^:]*\/job_[0-9]+|\/(jobid|torque)\/[0-9]+|\/lsf\/.*\/job\.[0-9]+/)) {
        found = substr($0, RSTART, RLENGTH)
        sub(/.*[^0-9]/, "", found)
        cgroup[p] = found
    }
    if (path[2] == "cmdline") words[p] = 1
    if (path[2] == "environ") claimed[p] = 1
    next
}
file == "meminfo" { kilobytes[$1] = $2 }
file == "vmstat" { swapped += $2 }
file == "stat" { cpus++ }
file == "/etc/login.defs" && $2 ~ /^[0-9]+$/ { uid_min = $2 + 0 }
file == "addresses" { for (i = 1; i <= NF; i++) address($i) }
file == "net/fib_trie" { if ($0 ~ /32 host LOCAL/) address(leaf); else if ($1 == "|--") leaf = $2 }
file == "gpu" && split($0, g, ", ") >= 4 {
    gpus = gpus (gpus ? "," : "") "{\"name\":" text(g[4], 100) ",\"memory\":" figure(g[1], 1048576) \
        ",\"used_memory\":" figure(g[2], 1048576) ",\"busy_percent\":" figure(g[3], 1) "}"
}
{ first[file] = $1 }
END {
    for (i = 1; i <= count; i++) {
        p = order[i]
        if (!(p in uid) || !match(stat[p], /\(.*\)/)) continue
        # Kernel threads and zombies are of no interest.
        if (split(substr(stat[p], RSTART + RLENGTH), f, " ") < 22 || int(f[7] / 2097152) % 2) continue
        if (f[1] == "Z" && f[18] < 2) continue
        command[p] = substr(stat[p], RSTART + 1, RLENGTH - 2)
        parent[p] = f[2]; start[p] = f[20]; pages[p] = f[22]
        if (!(uid[p] in user)) { user[uid[p]] = figure(sprintf("%.0f", uid[p]), 1); uids = uids " " user[uid[p]] }
    }
    lookup = "getent passwd" uids " 2>/dev/null || cat /etc/passwd"
    while ((lookup | getline line) > 0) if (split(line, f, ":") > 2) user[f[3] + 0] = f[1]
    for (p = self; p in parent && !(p in launcher); p = parent[p]) launcher[p] = 1
    printf "{\"probe\":1,\"host\":%s,\"boot\":%s,\"uptime\":%s,\"ticks\":%d,\"uid_min\":%.0f,", \
        text(first["sys/kernel/hostname"], 253), text(first["sys/kernel/random/boot_id"], 64), \
        first["uptime"], first["ticks"], uid_min
    printf "\"addresses\":[%s],\"cpus\":%d,\"load\":%s,\"gpus\":[%s],\"sees_all\":%s,", \
        (addresses ? addresses : "\"127.0.0.1\""), cpus, first["loadavg"], gpus, \
        (1 in parent ? "true" : "false")
    printf "\"memory\":%s,\"available_memory\":%s,\"swap\":%.0f,\"free_swap\":%.0f,", \
        figure(kilobytes["MemTotal:"], 1024), figure(kilobytes["MemAvailable:"], 1024), \
        kilobytes["SwapTotal:"] * 1024, kilobytes["SwapFree:"] * 1024
    printf "\"swapped\":%.0f,\"processes\":[", swapped * first["page"]
    for (i = 1; i <= count; i++) {
        p = order[i]
        if (!(p in parent)) continue
        trace(p)
        if (evidence == "self") continue
        if (p in launcher) evidence = "probe"
        printf "%s[%s,%s,%.0f,%s,%s,%.0f,%s,%s,\"%s\",%s]", (shown++ ? "," : ""), p, parent[p], \
            uid[p], text(user[uid[p]], 256), start[p], pages[p] * first["page"], \
            text(command[p], 64), text(job, 100), evidence, text(args[p], shown > 4000 ? 0 : 200)
    }
    print "]}"
}'
) </dev/null
